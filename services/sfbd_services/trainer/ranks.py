"""The trainer's processes under torchrun. Without torchrun there is one, and nothing is sent."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist

from sfbd.device import pick_device
from sfbd.errors import SfbdError
from sfbd.training.team import Team

_PARKING_TIME = timedelta(days=365)
"""How long a rank waits for rank 0, which may be paused, or waiting for denoisers."""
_PATIENCE = timedelta(minutes=10)
"""How long any other wait lasts. It allows for compiling the network."""


@dataclass(frozen=True)
class Ranks(Team):
    parking: dist.ProcessGroup | None = None
    """A Gloo group to wait on: NCCL's watchdog kills a rank that waits long in a collective."""

    def highest(self, value: int) -> int:
        """The highest of every rank's `value`. It returns once all have called it."""
        if self.size == 1:
            return value
        values = torch.tensor(value)
        dist.all_reduce(values, dist.ReduceOp.MAX, self.parking)
        return int(values)

    def barrier(self) -> None:
        self.highest(0)

    def share(self, content: bytes = b"") -> bytes:
        """Rank 0's `content`. The others pass none."""
        if self.size == 1:
            return content
        data = bytearray(content).ljust(self.highest(len(content)))
        dist.broadcast(torch.frombuffer(data, dtype=torch.uint8), 0, self.parking)
        return bytes(data)


@contextmanager
def join_ranks(device_name: str | None) -> Iterator[Ranks]:
    device = pick_device(device_name)
    together = int(os.environ.get("WORLD_SIZE", 1)) > 1
    if device.type == "cuda":
        device = pick_device(f"cuda:{os.environ['LOCAL_RANK']}") if together else device
        torch.cuda.set_device(device)
    if not together:
        yield Ranks(device)
        return
    # torchrun keeps its store across restarts, with the last attempt's addresses in it.
    store, rank, size = next(dist.rendezvous("env://"))
    store = dist.PrefixStore(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"), store)
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=_PATIENCE)
    parking = dist.new_group(backend="gloo", timeout=_PARKING_TIME if rank else _PATIENCE)
    assert isinstance(parking, dist.ProcessGroup)
    try:
        yield Ranks(device, rank, size, parking)
    except RuntimeError as error:
        # Gloo raises a plain RuntimeError.
        if isinstance(error, dist.DistError) or "gloo" in str(error):
            raise SfbdError(f"rank {rank} lost contact with another rank of the trainer") from None
        raise
    dist.destroy_process_group()
