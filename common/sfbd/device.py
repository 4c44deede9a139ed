"""Where the network runs, and in what precision."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from sfbd.errors import SfbdError

SMALLER = "lower network.width, or make the dataset with a smaller --size"
"""The remedy where even one image does not fit."""

_OLDEST_CARD_OF_CUDA_13 = (7, 5)
_PIXELS_IN_CACHE = 1 << 16
_PIXELS_ON_ANY_GPU, _BYTES_A_PIXEL = 1 << 18, 80_000
"""A larger pass takes a twentieth of its card at most: a trainer and two workers may share it."""
_ALLOCATORS = (
    "can't allocate",
    "bad_alloc",
    "CUDA error: out of memory",
    "_ALLOC_FAILED",
    "can't start new thread",
)
"""Words of the plain RuntimeErrors by which torch, C++, CUDA and Python report a lack of memory."""
_ONEDNN_FAILURES = ("could not create a primitive", "could not execute a primitive")
"""oneDNN names no cause. A shape that it cannot take fails before, at the primitive descriptor."""


def pick_device(name: str | None = None) -> torch.device:
    """The device called `name`, ready for use; by default a GPU if there is one."""
    # torch counts cards through NVML, which also sees those that its CUDA cannot use.
    if name == "cpu" or not (name or torch.cuda.device_count()):
        return torch.device("cpu")
    device = named_gpu(name or "cuda")
    if device.index >= torch.cuda.device_count():
        raise SfbdError(f"no device {name}: this machine has {torch.cuda.device_count()} GPUs")
    with warnings.catch_warnings(action="ignore"):  # torch warns of the same, at length.
        _check_usable(device)
    return device


def named_gpu(name: str) -> torch.device:
    """Whether or not this machine has it."""
    kind, _, index = name.partition(":")
    if kind != "cuda" or not (index or "0").isdigit():
        raise SfbdError(f"unknown device {name!r}: use cpu, cuda or cuda:N")
    return torch.device("cuda", int(index or 0))


def _check_usable(device: torch.device) -> None:
    def refusal(cause: str, build: str) -> SfbdError:
        command = f"uv pip install --reinstall --torch-backend={build} torch torchvision"
        return SfbdError(f"{cause}: run `{command}`, or give --device cpu")

    if not torch.cuda.is_available():
        cause = f"the GPU's driver is faulty, or too old for torch's CUDA {torch.version.cuda}"
        raise refusal(cause, "auto")
    card, builds = torch.cuda.get_device_capability(device), torch.cuda.get_arch_list()
    if torch.version.cuda and builds and not any(_runs_on(build, card) for build in builds):
        cause = f"this torch has no kernels for the {torch.cuda.get_device_name(device)}"
        raise refusal(cause, "cu126" if card < _OLDEST_CARD_OF_CUDA_13 else "auto")


def _runs_on(build: str, card: tuple[int, int]) -> bool:
    """Machine code (sm_86) serves later cards of its generation, and PTX (compute_86) all later."""
    kind, _, number = build.partition("_")
    oldest = divmod(int(number.rstrip("af")), 10)
    return oldest <= card and (kind == "compute" or oldest[0] == card[0])


def pick_dtype(device: torch.device, precision: str = "auto") -> torch.dtype:
    """The dtype of the network's arithmetic: by default the fastest that `device` has natively."""
    if precision in ("float32", "bfloat16", "float16"):
        return getattr(torch, precision)
    if precision != "auto":
        raise SfbdError(f"unknown precision {precision!r}: use auto, float32, bfloat16 or float16")
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    # ATEN_CPU_CAPABILITY may hold torch to less than the processor has.
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return torch.bfloat16 if wide and torch.cpu._is_avx512_bf16_supported() else torch.float32


def inference_batch(shape: tuple[int, int, int], device: torch.device) -> int:
    """Images in one forward pass: few enough for the GPU's memory, or for a CPU's cache."""
    pixels = _PIXELS_IN_CACHE
    if device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory
        pixels = max(_PIXELS_ON_ANY_GPU, 1 << (memory // _BYTES_A_PIXEL).bit_length() - 1)
    return max(1, pixels // (shape[1] * shape[2]))


def is_eager_cpu(x: torch.Tensor) -> bool:
    """Whether our ways round torch's CPU kernels apply. The compiler is given the plain forms."""
    return x.is_cpu and not torch.compiler.is_compiling()


@contextmanager
def out_of_memory(remedy: str) -> Iterator[None]:
    """Turn a failed allocation into an error that names the setting to change."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        named = str(error).strip() in _ONEDNN_FAILURES or any(x in str(error) for x in _ALLOCATORS)
        if named or isinstance(error, torch.OutOfMemoryError | MemoryError):
            raise SfbdError(f"out of memory: {remedy}") from None
        raise
