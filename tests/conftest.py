import os
import signal
from collections.abc import Iterator
from pathlib import Path

import pytest

# Before torch is imported: tests run side by side, and start processes of their own.
os.environ["OMP_NUM_THREADS"] = "1"
# A shell's background job ignores Ctrl-C, and nohup SIGHUP. The processes under test would too.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
pytest.register_assert_rewrite("harness")

from harness import Processes, Redis, make_dataset  # noqa: E402


@pytest.fixture(scope="session")
def tiny_dataset(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """40 noisy and 8 clean images of 1 x 8 x 8. It is shared, so leave it as it is."""
    return make_dataset(tmp_path_factory.mktemp("tiny") / "dataset")


@pytest.fixture
def processes(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Processes]:
    with Processes(tmp_path_factory.mktemp("processes")) as started:
        yield started


@pytest.fixture
def redis_server(processes: Processes) -> Redis:
    return Redis(processes)
