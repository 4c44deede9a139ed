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


@pytest.mark.timeout(900)
def test_faults_change_neither_the_weights_nor_the_cache(tmp_path):
    with deployed(tmp_path, 1, 0.03, {"checkpoint.every_seconds": 0.3}) as system:
        assert len(list(inject(system, [(kind, 0.5) for kind in QUICK], seed=0))) == len(QUICK)
        check_nothing_changed(system)
