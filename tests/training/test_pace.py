"""What `--time` measures."""

import time

import pytest
import torch

from harness import TINY
from sfbd.data.pool import Pool
from sfbd.training import pace
from sfbd.training.resolve import Machine, resolve
from sfbd.training.team import Team

CPU = torch.device("cpu")


@pytest.mark.parametrize("conditional", [True, False])
def test_the_network_that_is_timed_has_classes_only_if_the_run_will(
    dataset, monkeypatch, conditional
):
    specs, learner = [], pace.Learner
    monkeypatch.setattr(pace, "Learner", lambda *given: specs.append(given[1]) or learner(*given))
    pool = Pool([dataset(labelled=True)])
    config = resolve(TINY | {"conditional": conditional}, pool, Machine(gpu=False), {})
    pace.measure_pace(pool, Team(CPU), config, 0.01)
    assert [bool(spec.classes) for spec in specs] == [conditional]


def test_a_slow_link_between_ranks_lengthens_the_step(dataset):
    class Slow(Team):
        def average(self, tensor):
            time.sleep(0.01 + 0.1 * len(tensor) / 2**22)

    pool, ranks = Pool([dataset()]), Slow(CPU, 0, 2)
    link = pace.measure_link(ranks)
    assert link.seconds_a_call >= 0.01 and link.seconds_a_value * 2**22 >= 0.1
    config = resolve(TINY, pool, Machine(gpu=False), {})
    assert pace.measure_pace(pool, ranks, config, 0.01, pace.Link(0, 1)).step_seconds > 1000


def test_a_gpu_is_not_awaited_after_every_step(monkeypatch):
    calls, waits = [], []
    monkeypatch.setattr(torch.cuda, "synchronize", waits.append)
    monkeypatch.setattr(time, "perf_counter", lambda: len(calls) / 128)
    assert pace._time(calls.append, 5, torch.device("cuda")) == 1 / 128
    assert calls == list(range(641)) and len(waits) < 15
