"""Weights as the bytes of a safetensors file, made while the training thread runs on.

The library's own writer holds the GIL throughout. torch's and numpy's copies let go of it.

On the host, only numpy copies. A torch kernel would give this thread an OpenMP team of its own.
With more threads than cores, libgomp all but stops spinning, and a step takes up to 70% longer.
"""

import json
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor


class Packer:
    """For one thread at a time. Weights leave a GPU through one pinned buffer, which is kept."""

    def __init__(self) -> None:
        self._staging = torch.empty(0)

    def pack(self, weights: dict[str, Tensor]) -> memoryview:
        ends = list(accumulate(map(torch.numel, weights.values()), initial=0))
        places = dict(zip(weights, pairwise(ends), strict=True))
        entries = {
            name: {"dtype": "F32", "shape": weights[name].shape, "data_offsets": [4 * a, 4 * b]}
            for name, (a, b) in places.items()
        }
        header = json.dumps(entries).encode()
        header += b" " * (-len(header) % 8)
        header = len(header).to_bytes(8, "little") + header
        file = np.empty(len(header) + 4 * ends[-1], np.uint8)
        file[: len(header)] = np.frombuffer(header, np.uint8)
        body = file[len(header) :].view(np.float32)

        device = next(iter(weights.values())).device
        if device.type == "cuda":
            if len(self._staging) != len(body):
                self._staging = torch.empty(len(body), pin_memory=True)
            for name, (start, end) in places.items():
                staged = self._staging[start:end].view_as(weights[name])
                staged.copy_(weights[name], non_blocking=True)
            torch.cuda.current_stream(device).synchronize()
            body[:] = self._staging.numpy()
        else:
            for name, (start, end) in places.items():
                body[start:end].reshape(weights[name].shape)[...] = weights[name].numpy()
        return file.data
