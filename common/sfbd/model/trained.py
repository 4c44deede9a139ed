"""A trained model: sampling and denoising."""

import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from sfbd.config.schema import Solver
from sfbd.data.pixels import to_bytes
from sfbd.device import inference_batch, out_of_memory, pick_device, pick_dtype
from sfbd.diffusion.precondition import Denoiser
from sfbd.diffusion.solvers import SOLVERS, noise_grid
from sfbd.errors import SfbdError
from sfbd.model.files import WEIGHTS, ModelFiles, ModelSpec

DEFAULT_GUIDANCE = 2.0


class Model:
    """`batch_size` is the number of images in one pass: lower it if memory runs out."""

    def __init__(self, spec: ModelSpec, device: torch.device) -> None:
        self.spec, self.device = spec, device
        self.shape, self.classes = spec.shape, tuple(spec.classes)
        self.batch_size = inference_batch(spec.shape, device)
        with torch.random.fork_rng([]):
            self.denoiser = Denoiser(spec.network, spec.scale, spec.shape, len(spec.classes))
        self.denoiser.place(device, pick_dtype(device)).eval().requires_grad_(False)

    def set_weights(self, weights: dict[str, np.ndarray]) -> None:
        self.denoiser.load_state_dict({k: torch.from_numpy(v) for k, v in weights.items()})

    def sample(
        self,
        count: int,
        seed: int = 0,
        *,
        label: str | None = None,
        guidance: float | None = None,
        solver: str | None = None,
        levels: int | None = None,
    ) -> np.ndarray:
        """New images as uint8, N x H x W x C. Image i depends only on `seed + i`.

        `label` asks for one class, and `guidance` says how firmly: 1 is no guidance, and the
        default is 2. Without a label, classes come in the proportions of the training set.
        """
        batches = self.sample_batches(
            count, seed, label=label, guidance=guidance, solver=solver, levels=levels
        )
        return np.concatenate(list(batches))

    def sample_batches(
        self,
        count: int,
        seed: int = 0,
        *,
        label: str | None = None,
        guidance: float | None = None,
        solver: str | None = None,
        levels: int | None = None,
    ) -> Iterator[np.ndarray]:
        """As `sample`, a batch at a time."""
        if count < 1 or seed < 0:
            raise SfbdError(f"count is at least 1 and seed at least 0, not {count} and {seed}")
        if guidance is None:
            guidance = 1.0 if label is None else DEFAULT_GUIDANCE
        if not 0 <= guidance <= 100 or (guidance != 1 and not self.classes):
            raise SfbdError("guidance is from 0 to 100, and needs a model that has classes")
        settings = _with_solver(self.spec.sample, solver, levels)
        sigma_max, mean = self.spec.sample.sigma_max, self.spec.scale.mean
        for start in range(seed, seed + count, self.batch_size):
            seeds = range(start, min(start + self.batch_size, seed + count))
            randoms = [np.random.default_rng(one) for one in seeds]
            x = mean + sigma_max * self._noise(randoms)
            labels = [self._choose_label(label, random) for random in randoms]
            images = self._solve(settings, x, [sigma_max] * len(x), labels, randoms, guidance)
            yield to_bytes(images).transpose(0, 2, 3, 1)

    def denoise(
        self, noisy: ArrayLike, sigma: ArrayLike, labels: ArrayLike = -1, *, seed: int = 0
    ) -> np.ndarray:
        """Clean images that could lie behind `noisy`, as float32 in the same form.

        `noisy` is N x C x H x W on the pixel scale [-1, 1], unclipped. `sigma` and `labels`
        (indices into `classes`; -1 is none) are one value, or one for each image.
        """
        images = np.asarray(noisy)
        if images.shape[1:] != self.shape or images.dtype.kind != "f":
            raise SfbdError(
                f"this model denoises floats of shape N x {' x '.join(map(str, self.shape))}, "
                f"not {images.dtype} of shape {images.shape}"
            )
        sigmas, indices = (_for_each(values, len(images)) for values in (sigma, labels))
        if not ((sigmas > 0) & (sigmas < math.inf)).all():
            raise SfbdError("σ is a positive number on the pixel scale [-1, 1]")
        if not np.isin(indices, range(-1, len(self.classes))).all():
            raise SfbdError(f"labels run from -1, for none, to {len(self.classes) - 1}")
        result = np.empty(images.shape, np.float32)
        for start in range(0, len(images), self.batch_size):
            part = slice(start, start + self.batch_size)
            x = torch.tensor(images[part], dtype=torch.float32, device=self.device)
            randoms = [np.random.default_rng([seed, start + index]) for index in range(len(x))]
            result[part] = self._solve(
                self.spec.denoise, x, sigmas[part].tolist(), indices[part].tolist(), randoms
            )
        return result

    @torch.inference_mode()
    def _solve(
        self,
        settings: Solver,
        x: Tensor,
        sigmas: Sequence[float],
        labels: Sequence[int],
        randoms: Sequence[np.random.Generator],
        guidance: float = 1.0,
    ) -> np.ndarray:
        classes = torch.tensor(labels, dtype=torch.int64, device=self.device)

        def denoise(x: Tensor, sigma: Tensor) -> Tensor:
            prediction = self.denoiser(x, sigma, classes).clamp(-1, 1)
            if guidance == 1:
                return prediction
            anything = self.denoiser(x, sigma, torch.full_like(classes, -1)).clamp(-1, 1)
            return anything.lerp(prediction, guidance).clamp(-1, 1)

        start = x.new_tensor(sigmas).view(-1, 1, 1, 1)
        grid = noise_grid(start, settings.sigma_min, settings.levels, settings.rho)
        with out_of_memory(f"lower --batch-size from {self.batch_size}"):
            images = SOLVERS[settings.solver](denoise, x, grid, lambda: self._noise(randoms))
        result = images.cpu().numpy()
        if not np.isfinite(result).all():
            raise SfbdError("the model's output is not finite: its input or its weights are bad")
        return result

    def _noise(self, randoms: Sequence[np.random.Generator]) -> Tensor:
        noise = np.stack([random.standard_normal(self.shape, np.float32) for random in randoms])
        return torch.from_numpy(noise).to(self.device)

    def _choose_label(self, name: str | None, random: np.random.Generator) -> int:
        if name is None:
            if not any(self.spec.classes.values()):
                return -1
            counts = np.array([self.spec.unlabelled, *self.spec.classes.values()])
            return int(random.choice(len(counts), p=counts / counts.sum())) - 1
        if name not in self.classes:
            known = ", ".join(self.classes) or "none"
            raise SfbdError(f"the model has no class {name!r}; it has {known}")
        return self.classes.index(name)


def is_model(path: str | os.PathLike[str]) -> bool:
    return (Path(path) / WEIGHTS).is_file()


def load(path: str | os.PathLike[str], device: str | torch.device | None = None) -> Model:
    """Open a MODEL folder, by default on a GPU if there is one."""
    spec, weights = ModelFiles.read(Path(path)).decode(f"the model {path}")
    model = Model(spec, pick_device(str(device) if device else None))
    model.set_weights(weights)
    return model


def _with_solver(settings: Solver, solver: str | None, levels: int | None) -> Solver:
    if solver not in (None, *SOLVERS):
        raise SfbdError(f"no solver {solver!r}: choose from {', '.join(SOLVERS)}")
    if levels is not None and not 1 <= levels <= 2000:
        raise SfbdError(f"levels is from 1 to 2000, not {levels}")
    changes = {"solver": solver or settings.solver, "levels": levels or settings.levels}
    return settings.model_copy(update=changes)


def _for_each(values: ArrayLike, count: int) -> np.ndarray:
    if np.shape(values) not in ((), (count,)):
        raise SfbdError(f"give one σ or label, or one for each of the {count} images")
    return np.broadcast_to(values, count)
