"""What the command line prints survives any encoding or pipe, and names what ran out."""

import resource
import sys

import numpy as np
import pytest
import torch

from services.commands import job, last_line, one_line
from sfbd.model.files import ModelFiles
from sfbd.model.trained import Model
from sfbd.text import printable

ENCODING = """
import sys
sys.stdout.reconfigure(encoding="{0}", errors="strict")
sys.stderr.reconfigure(encoding="{0}", errors="strict")
"""
CLOSED_PIPE = """
import os, sys
reader, writer = os.pipe()
os.close(reader)
sys.stdout, sys.stderr = open(writer, "w"), open(os.dup(writer), "w")
"""


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_a_narrow_encoding_gets_greek_spelt_out(calm_run, processes, encoding):
    first = ENCODING.format(encoding)
    shown = processes.fork("admin", "--run", calm_run, "status", first=first).finish()
    assert "\ngamma 0.25 (fixed)" in shown
    assert "gamma" in processes.fork("train", "--help", first=first).finish()
    refusal = one_line(processes.fork("sample", "模型", "--out", "none", first=first))
    assert refusal == r"error: the model \u6a21\u578b does not exist"


def test_a_closed_pipe_leaves_the_works_own_exit_status(tiny_dataset, run, processes):
    def command(*words):
        return processes.fork(*words, first=CLOSED_PIPE)

    command("train", *job(tiny_dataset, run, {"method": "ambient"})).finish(0)
    command("sample", run / "model", "--count=1", "--out", run.with_name("a.npy")).finish(0)
    command("sample", run / "model", "--count=1", "--out", run.with_name("a.npy")).finish(1)
    assert np.load(run.with_name("a.npy")).shape == (1, 8, 8, 1)
    # A real interpreter flushes once more as it exits.
    status = f"{sys.executable} -m sfbd_services admin --run {run} status"
    assert processes.start("bash", "-o", "pipefail", "-c", f"{status} | true").finish(0) == ""


def limited(kind, amount):
    return f"import resource; resource.setrlimit({kind}, ({amount},) * 2)"


def test_a_full_disk_in_sample_is_one_line_with_the_path(calm_run, tmp_path, processes):
    full, out = limited(resource.RLIMIT_FSIZE, 600), tmp_path / "samples.npy"
    line = one_line(processes.fork("sample", calm_run / "model", "--out", out, first=full))
    assert line.endswith(f"File too large: '{out}'") and list(tmp_path.iterdir()) == []


def test_a_full_disk_in_train_is_one_line_with_the_path(tiny_dataset, run, processes):
    full = limited(resource.RLIMIT_FSIZE, 600)
    line = one_line(processes.fork("train", *job(tiny_dataset, run), first=full))
    assert f"File too large: '{run}/" in line


def test_memory_that_runs_out_in_sample_is_one_line_with_the_setting(calm_run, tmp_path, processes):
    room = '__import__("psutil").Process().memory_info().data + (40 << 20)'
    arguments = "--count=50000", "--batch-size=50000", "--out", tmp_path / "samples.npy"
    first = limited(resource.RLIMIT_DATA, room)
    command = processes.fork("sample", calm_run / "model", *arguments, first=first)
    assert last_line(command).startswith("error: out of memory: lower --batch-size")
    assert list(tmp_path.iterdir()) == []


def test_class_names_are_shown_as_text_and_shortened(calm_run, tmp_path, processes):
    spec, _ = ModelFiles.read(calm_run / "model").decode("the model")
    names = ["\x1b]0;title\x07\x9b2J", *(f"class {number}" for number in range(50_000))]
    spec = spec.model_copy(update={"classes": dict.fromkeys(names, 1)})
    state = Model(spec, torch.device("cpu")).predictor.state_dict()
    files = ModelFiles.encode(spec, {name: value.numpy() for name, value in state.items()})
    for name, content in files.by_name().items():
        (tmp_path / name).write_bytes(content)
    line = one_line(processes.fork("sample", tmp_path, "--class=cat", "--out", tmp_path / "a.npy"))
    assert r"\x1b]0;title\x07\x9b2J, class 0" in line
    assert line.isprintable() and len(line) <= 600


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("σ = 0.2, é", "σ = 0.2, é"),
        ("a\r\n\u202e\udc80", r"a\r\n\u202e\udc80"),
        ("begins" + "x" * 10**6 + "ends", "beginsxxxxxx...xends"),
    ],
    ids=["plain", "controls", "long"],
)
def test_printable(text, shown):
    assert printable(text, 20) == shown
