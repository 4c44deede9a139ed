"""Weights as the bytes of a safetensors file, made while the training thread runs on.

The library's own writer holds the GIL throughout. torch's and numpy's copies let go of it.

On the host, only numpy copies. A torch kernel would give this thread an OpenMP team of its own.
With more threads than cores, libgomp all but stops spinning, and a step takes up to 70% longer.
"""

import json
from itertools import accumulate, pairwise
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor


class Version(NamedTuple):
    weights: dict[str, Tensor]
    ready: torch.cuda.Event | None = None
    """Where in a GPU's queue of work the weights are complete."""

    @classmethod
    def of(cls, weights: dict[str, Tensor]) -> Self:
        """On the thread that has just copied them."""
        device = next(iter(weights.values())).device
        if device.type != "cuda":
            return cls(weights)
        return cls(weights, torch.cuda.current_stream(device).record_event())


class Packer:
    """For one thread at a time. Weights leave a GPU on a stream of their own.

    On the trainer's they would wait behind every step that it has queued since.
    """

    def __init__(self) -> None:
        self._stream: torch.cuda.Stream | None = None

    def pack(self, version: Version) -> memoryview:
        weights, ready = version
        ends = list(accumulate(map(torch.numel, weights.values()), initial=0))
        places = dict(zip(weights, pairwise(ends), strict=True))
        entries = {
            name: {"dtype": "F32", "shape": weights[name].shape, "data_offsets": [4 * a, 4 * b]}
            for name, (a, b) in places.items()
        }
        header = json.dumps(entries).encode()
        header += b" " * (-len(header) % 8)
        header = len(header).to_bytes(8, "little") + header
        size = len(header) + 4 * ends[-1]
        if ready:  # torch reuses pinned memory, once the last download has let go of it.
            file = torch.empty(size, dtype=torch.uint8, pin_memory=True)
        else:  # numpy asks for huge pages, which are far quicker to fill.
            file = torch.from_numpy(np.empty(size, np.uint8))
        file.numpy()[: len(header)] = np.frombuffer(header, np.uint8)
        body = file[len(header) :].view(torch.float32)
        pairs = [
            (body[a:b].view_as(weights[name]), weights[name]) for name, (a, b) in places.items()
        ]

        if ready:
            stream = self._stream = self._stream or torch.cuda.Stream(pairs[0][1].device)
            stream.wait_event(ready)
            with torch.cuda.stream(stream):
                for place, weight in pairs:
                    place.copy_(weight, non_blocking=True)
            # A plain wait for the stream would spin, and take a core from the trainer.
            stream.record_event(torch.cuda.Event(blocking=True)).synchronize()
        else:
            for place, weight in pairs:
                place.numpy()[...] = weight.numpy()
        return file.numpy().data
