"""CUDA graphs. A small network's kernels take less time to run than Python takes to launch them."""

from collections.abc import Callable

import torch
from torch import Tensor


class Replayed:
    """`work` runs once for each shape of its inputs. After that, the GPU repeats its kernels.

    So it may read and write only tensors that stay where they are, and never wait for the GPU.
    Its random numbers follow the GPU's seed, as they would have.
    """

    def __init__(self, work: Callable[..., None], device: torch.device) -> None:
        self._work, self._device = work, device
        self._stream = torch.cuda.Stream(device)
        self._memory = torch.cuda.graph_pool_handle()
        self._graphs: dict[tuple[torch.Size, ...], tuple[torch.cuda.CUDAGraph, list[Tensor]]] = {}

    def __call__(self, *inputs: Tensor) -> None:
        shapes = tuple(tensor.shape for tensor in inputs)
        with torch.cuda.device(self._device):
            if shapes not in self._graphs:
                self._graphs[shapes] = self._run_and_record(inputs)
                return
            graph, places = self._graphs[shapes]
            for place, tensor in zip(places, inputs, strict=True):
                place.copy_(tensor, non_blocking=True)
            graph.replay()

    def _run_and_record(
        self, inputs: tuple[Tensor, ...]
    ) -> tuple[torch.cuda.CUDAGraph, list[Tensor]]:
        places = [tensor.to(self._device, copy=True) for tensor in inputs]
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            self._work(*places)  # This picks or compiles the kernels, which a recording cannot.
        torch.cuda.current_stream().wait_stream(self._stream)
        graph = torch.cuda.CUDAGraph()
        # Recording runs nothing. Other threads go on pinning batches and copying weights.
        with torch.cuda.graph(graph, self._memory, self._stream, capture_error_mode="thread_local"):
            self._work(*places)
        return graph, places
