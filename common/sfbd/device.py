"""Where the network runs, and in what precision."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from sfbd.errors import SfbdError

STEPS_WORTH_COMPILING = 1000


def pick_device(name: str | None = None) -> torch.device:
    """The device called `name`, ready for use; by default a GPU if there is one."""
    kind, _, index = (name or ("cuda" if torch.cuda.is_available() else "cpu")).partition(":")
    if name == "cpu" or (kind == "cpu" and not name):
        return torch.device("cpu")
    if kind != "cuda" or not (index or "0").isdigit():
        raise SfbdError(f"unknown device {name!r}: use cpu, cuda or cuda:N")
    if int(index or 0) >= torch.cuda.device_count():
        raise SfbdError(f"no device {name}: this machine has {torch.cuda.device_count()} GPUs")
    return torch.device("cuda", int(index or 0))


def pick_dtype(device: torch.device, precision: str = "auto") -> torch.dtype:
    """The dtype of the network's arithmetic: by default the fastest that `device` has natively."""
    if precision != "auto":
        return getattr(torch, precision)
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def inference_batch(shape: tuple[int, int, int], device: torch.device) -> int:
    """Images in one forward pass: few enough for a 4 GB GPU, or to stay in a CPU's cache."""
    pixels = 1 << (18 if device.type == "cuda" else 16)
    return max(1, pixels // (shape[1] * shape[2]))


def can_compile(device: torch.device) -> bool:
    """Whether `torch.compile` pays here. Triton needs compute capability 7, and a C compiler."""
    if device.type != "cuda" or not any(map(shutil.which, ("gcc", "clang"))):
        return False
    return torch.cuda.get_device_capability(device)[0] >= 7


def is_eager_cpu(x: torch.Tensor) -> bool:
    """Whether our ways round torch's CPU kernels apply. The compiler is given the plain forms."""
    return x.is_cpu and not torch.compiler.is_compiling()


@contextmanager
def out_of_memory(remedy: str) -> Iterator[None]:
    """Turn a failed allocation into an error that names the setting to change."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        # torch's CPU allocator raises a plain RuntimeError.
        on_cpu = "can't allocate" in str(error)
        if on_cpu or isinstance(error, torch.OutOfMemoryError | MemoryError):
            raise SfbdError(f"out of memory: {remedy}") from None
        raise
