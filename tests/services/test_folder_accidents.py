"""What people do to a run's folder. The trainer replaces or deletes only what it wrote there."""

import shutil
import signal

import pytest

import sfbd
from harness import saved, wait_for
from services.commands import ENDLESS, job, last_line, one_line, status_when
from sfbd import SfbdError
from sfbd.model.files import ModelFiles
from sfbd_services import AdminClient

ALONE = {"method": "ambient"}
"""It needs no workers."""
SAVING = ENDLESS | ALONE | {"checkpoint.every_seconds": 0.001}


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def train_to(tiny_dataset, run, processes):
    def start(steps, **more):
        settings = ALONE | {"train.steps": steps}
        return processes.fork("trainer", *job(tiny_dataset, run, settings), **more)

    return start


def test_a_trainer_whose_folder_is_moved_writes_only_there(tiny_dataset, run, processes, train_to):
    first, old = processes.fork("trainer", *job(tiny_dataset, run, SAVING)), run.with_name("old")
    status_when(lambda status: status["checkpoint_step"], run, first)
    run.rename(old)
    train_to(6).finish()
    before = contents(run)
    step = AdminClient(old).stop()["step"]
    assert last_line(first).endswith(f"saved in its own folder, which is no longer at {run}")
    assert contents(run) == before
    assert saved(old)["step"] == step
    assert (
        f"| Steps | About {int(float(f'{step:.2g}')):,} of" in (old / "model/README.md").read_text()
    )


def test_copies_of_checkpoints_neither_count_nor_go(run, train_to):
    train_to(6).finish()
    folder = run / "checkpoints"
    copies = {"step-20-keep.zip", "step-0000000006 (1).zip", "step-0000000099.zip"}
    copies |= {"step-0000000001.zip", ".mine.partial"}
    for name in copies:
        shutil.copy(folder / "step-0000000006.zip", folder / name)
    train_to(8).finish()
    assert "resuming from step 8 " in train_to(10).finish()
    own = {"step-0000000008.zip", "step-0000000010.zip"}
    assert {path.name for path in folder.iterdir()} == copies | own


def test_a_model_without_checkpoints_is_not_trained_over(tiny_dataset, finished_run, processes):
    shutil.rmtree(finished_run / "checkpoints")
    before = contents(finished_run)
    line = one_line(processes.fork("train", *job(tiny_dataset, finished_run)))
    assert "has a model but no checkpoint" in line
    assert contents(finished_run) == before


def test_a_linked_model_folder_keeps_the_users_files_and_edits(run, tmp_path, train_to):
    train_to(6).finish()
    model = (run / "model").rename(tmp_path / "published")
    (run / "model").symlink_to(model)
    (model / ".git").mkdir()
    for name in ("LICENSE", ".git/HEAD"):
        (model / name).write_text(name)
    train_to(8).finish()
    card = (model / "README.md").read_text()
    assert "| Steps | About 8 of 8" in card
    (model / "README.md").write_text(card.replace("A diffusion model", "Our model"))
    before = contents(model)
    train_to(10).finish()
    after = contents(model)
    changed = {str(name) for name in before | after if before.get(name) != after.get(name)}
    assert changed == {"config.json", "model.safetensors", "README.md"}
    assert b"Our model" in (model / "README.md").read_bytes()
    assert (run / "model").is_symlink() and sfbd.load(model, "cpu").shape == (1, 8, 8)


KILL_AT_RENAME = """
import os
replace = os.replace
def replace_or_die(source, target, **folders):
    if str(target) == "model/{name}":
        os.kill(os.getpid(), 9)
    replace(source, target, **folders)
os.replace = replace_or_die
"""


def test_sigkill_at_any_point_of_a_swap_leaves_a_whole_model(run, train_to):
    """Each kill finds what the one before left."""
    train_to(5).finish()
    weights = ModelFiles.read(run / "model").weights
    kills = [
        ("model.safetensors", False),
        ("config.json", True),
        (".model.safetensors.next", False),
        (".config.json.next", False),
    ]
    for steps, (name, replaced) in enumerate(kills, 6):
        train_to(steps, first=KILL_AT_RENAME.format(name=name)).finish(-signal.SIGKILL)
        sfbd.load(run / "model", "cpu")
        before, weights = weights, ModelFiles.read(run / "model").weights
        assert (weights != before) == replaced, name
    train_to(10).finish()
    assert set(map(str, contents(run / "model"))) == {
        "README.md",
        "config.json",
        "model.safetensors",
    }


def test_ten_thousand_reads_during_frequent_saves_all_succeed(tiny_dataset, run, processes):
    trainer = processes.fork("trainer", *job(tiny_dataset, run, SAVING))
    wait_for(lambda: (run / "model/model.safetensors").exists() or trainer.poll())
    reads, checked = 0, set()
    while reads < 10_000 or len(checked) < 30:
        assert trainer.poll() is None, trainer.output
        files, reads = ModelFiles.read(run / "model"), reads + 1
        # The same bytes decode the same way.
        if (pair := (files.config, files.weights)) not in checked:
            files.decode("the model")
            checked.add(pair)


def test_the_admin_refuses_a_copy_of_a_run(tiny_dataset, run, processes):
    trainer = processes.fork("trainer", *job(tiny_dataset, run, ENDLESS | ALONE))
    status_when(lambda status: status["step"], run, trainer)
    ignored = shutil.ignore_patterns(".*")
    copy = shutil.copytree(run, run.with_name("copy"), ignore=ignored)
    assert "is a copy" in one_line(processes.fork("admin", "--run", copy, "stop"))
    assert not AdminClient(run).status()["ending"]


def test_the_admin_gives_an_ended_runs_last_status(tiny_dataset, run, processes):
    trainer = processes.fork("trainer", *job(tiny_dataset, run, ENDLESS | ALONE))
    status_when(lambda status: status["step"], run, trainer)
    last = AdminClient(run).stop()
    trainer.finish()
    assert AdminClient(run).status() == last and list(AdminClient(run).watch()) == [last]
    shown = processes.fork("admin", "--run", run, "status").finish()
    assert shown.startswith(f"stopped: step {last['step']:,} of")


def test_the_admin_gives_the_last_word_of_a_restarted_trainer_that_was_killed(
    tiny_dataset, run, processes, train_to
):
    train_to(6).finish()
    trainer = processes.fork("trainer", *job(tiny_dataset, run, ENDLESS | ALONE))
    status_when(
        lambda status: not status["ending"] and (run / "status.json").exists(), run, trainer
    )
    trainer.destroy()
    with pytest.raises(SfbdError, match=r"no trainer answers .* its last word was at step"):
        AdminClient(run).status()


@pytest.mark.parametrize("command", ["denoise {model} {data}", "train {data}"])
def test_nothing_private_goes_inside_a_model(tiny_dataset, finished_run, processes, command):
    model = finished_run / "model"
    before, words = contents(model), command.format(model=model, data=tiny_dataset).split()
    assert "inside the model" in one_line(processes.fork(*words, "--out", model / "deep/er"))
    assert contents(model) == before and not (model / "deep").exists()
