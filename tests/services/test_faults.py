"""A quick part of the fault benchmark. It checks all that the whole does, but for the times."""

import pytest

from benchmarks.faults.system import deployed
from benchmarks.faults.trial import check_nothing_changed, inject

QUICK = [
    *("denoiser killed", "denoiser frozen", "denoiser duplicated", "evaluator killed"),
    *("redis restarted from a snapshot", "redis flushed", "redis full", "redis partitioned"),
    *("trainer terminated", "workers partitioned", "disk full"),
    *("everything restarted in any order", "folder moved + denoiser frozen"),
]


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    """One run meets the faults in turn. At the end it must equal a run that met none."""
    folder = tmp_path_factory.mktemp("faults")
    with deployed(folder, 1, 0.03, {"checkpoint.every_seconds": 0.3}) as deployment:
        yield deployment
        check_nothing_changed(deployment)


@pytest.mark.parametrize("kind", QUICK)
def test_the_run_recovers_with_its_stores_whole(system, kind):
    assert len(list(inject(system, [(kind, 0.5)], seed=QUICK.index(kind)))) == 1
