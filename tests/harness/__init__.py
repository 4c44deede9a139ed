"""Real parts for tests and benchmarks: a tiny dataset, redis-server, and the services."""

from harness.link import Link
from harness.processes import Process, Processes, Redis, free_port, is_alive, wait_for
from harness.threads import Training, train, working
from harness.tiny import TINY, make_dataset, options, saved

__all__ = [
    "TINY",
    "Link",
    "Process",
    "Processes",
    "Redis",
    "Training",
    "free_port",
    "is_alive",
    "make_dataset",
    "options",
    "saved",
    "train",
    "wait_for",
    "working",
]
