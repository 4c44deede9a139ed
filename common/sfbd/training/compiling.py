"""`torch.compile` where it works, and the plain function, with a word of why, where it does not."""

import logging
import shutil
import sysconfig
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from sfbd.config.schema import Config
from sfbd.training.sizing import worth_compiling

_TRITON_CAPABILITY = 8
_OPTIONS = {"force_layout_optimization": True}
"""Inductor gives up channels-last if any convolution halves its channels, as a U-Net's do."""

log = logging.getLogger(__name__)


def compiles(config: Config, device: torch.device) -> bool:
    pays = device.type == "cuda" and worth_compiling(config)
    return config.train.compile == "on" or (config.train.compile == "auto" and pays)


def compiled(function: Callable[..., Tensor], device: torch.device) -> Callable[..., Tensor]:
    """Each new shape of the inputs is compiled anew."""
    from torch._dynamo.exc import TorchDynamoException  # It takes seconds to import.
    from torch._functorch import config as autograd

    def uncompiled(cause: str) -> Callable[..., Tensor]:
        log.warning("running uncompiled, which is slower: %s", cause)
        return function

    if device.type == "cuda" and (reason := obstacle(device)):
        return uncompiled(reason)
    chosen: Callable[..., Tensor] = torch.compile(function, dynamic=False, options=dict(_OPTIONS))

    def call(*inputs: object) -> Tensor:
        nonlocal chosen
        try:
            # Or the backward pass would be compiled at its first use, and fail where none catches.
            with autograd.patch(force_non_lazy_backward_lowering=True):
                return chosen(*inputs)
        except TorchDynamoException as error:
            chosen = uncompiled(" ".join(str(error).strip().splitlines()[:2]))
        return chosen(*inputs)

    return call


def obstacle(device: torch.device) -> str | None:
    """Why nothing can be compiled for this GPU, if that is so."""
    if torch.cuda.get_device_capability(device)[0] < _TRITON_CAPABILITY:
        return f"Triton needs a card of compute capability {_TRITON_CAPABILITY} or more"
    if not any(map(shutil.which, ("gcc", "clang"))):
        return "Triton needs a C compiler: install gcc"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return "Triton needs Python.h: install python3-dev"
    return None
