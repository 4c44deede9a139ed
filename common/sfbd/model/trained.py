"""A trained model: sampling and denoising."""

import logging
import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np
import torch
from numpy.typing import ArrayLike
from pydantic import ValidationError
from torch import Tensor

from sfbd.config.schema import Sampler
from sfbd.device import inference_batch, out_of_memory, pick_device, pick_dtype
from sfbd.diffusion.precondition import build_predictor
from sfbd.diffusion.solvers import Noise
from sfbd.errors import SfbdError
from sfbd.limits import MAX_IMAGES
from sfbd.model.files import WEIGHTS, ModelFiles, ModelSpec
from sfbd.model.labeller import Labeller
from sfbd.model.sampling import generate, restore
from sfbd.pixels import to_bytes

_CLASSES_NAMED = 20

log = logging.getLogger(__name__)


class SamplerOptions(TypedDict, total=False):
    """Changes to the model's own `sample` settings. None changes nothing."""

    guidance: float | None
    solver: str | None
    levels: int | None


class Model:
    """`batch_size` is the number of images in one pass: lower it if memory runs out."""

    def __init__(self, spec: ModelSpec, device: torch.device, precision: str = "auto") -> None:
        self.spec, self.device = spec, device
        self.shape, self.classes = spec.shape, tuple(spec.classes)
        self.batch_size = inference_batch(spec.shape, device)
        with torch.random.fork_rng([]):
            self.predictor = build_predictor(
                spec.network, spec.scale, spec.shape, len(spec.classes)
            )
        self.predictor.place(device, pick_dtype(device, precision)).eval().requires_grad_(False)
        self.labeller: Labeller | None = None

    def set_weights(self, weights: dict[str, np.ndarray]) -> None:
        tensors = {key: torch.from_numpy(value) for key, value in weights.items()}
        self.labeller = Labeller.taken_from(tensors)
        self.predictor.load_state_dict(tensors)

    def sample(
        self,
        count: int,
        seed: int = 0,
        *,
        label: str | None = None,
        **options: Unpack[SamplerOptions],
    ) -> np.ndarray:
        """New images as uint8, N x H x W x C. Each depends only on seed, class and index.

        Under `--epsilon` it also depends on the rest of the request: see `Labeller.sort`.
        `label` asks for one class. Without it, the classes are those of `labels`.
        """
        return np.concatenate(list(self.sample_batches(count, seed, label=label, **options)))

    def sample_per_class(
        self, count: int, seed: int = 0, **options: Unpack[SamplerOptions]
    ) -> tuple[np.ndarray, np.ndarray]:
        """`count` images of each class in turn, and their labels as indices into `classes`."""
        labels, indices = self.per_class(count)
        batches = self.draw(labels, indices, seed, **options)
        return np.concatenate([_as_pictures(batch) for batch in batches]), labels

    def sample_batches(
        self,
        count: int,
        seed: int = 0,
        *,
        label: str | None = None,
        **options: Unpack[SamplerOptions],
    ) -> Iterator[np.ndarray]:
        """As `sample`, a batch at a time."""
        labels = self.labels(count, seed, label=label)
        return map(_as_pictures, self.draw(labels, np.arange(count), seed, **options))

    def labels(self, count: int, seed: int = 0, *, label: str | None = None) -> np.ndarray:
        """The classes that `sample` draws, as indices into `classes`; -1 is none.

        Without a `label` they come in the proportions of the training set.
        """
        if count < 1 or seed < 0:
            raise SfbdError(f"count is at least 1 and seed at least 0, not {count} and {seed}")
        if label is not None:
            if label not in self.spec.classes:
                known = ", ".join(self.classes[:_CLASSES_NAMED]) or "none"
                more = ", ..." * (len(self.classes) > _CLASSES_NAMED)
                raise SfbdError(f"the model has no class {label!r}; it has {known}{more}")
            if not self.spec.classes[label]:
                raise SfbdError(f"the model was trained on no image of the class {label!r}")
            return np.full(count, self.classes.index(label))
        if not any(self.spec.classes.values()):
            return np.full(count, -1)
        ends = np.cumsum([self.spec.unlabelled, *self.spec.classes.values()])
        return ends.searchsorted(np.random.default_rng(seed).random(count) * ends[-1], "right") - 1

    def per_class(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The labels and the indices of `count` images of each class that was trained on."""
        taught = np.flatnonzero(list(self.spec.classes.values()))
        if not len(taught) or count < 1:
            raise SfbdError("--per-class is at least 1, and needs a model that has classes")
        if count * len(taught) > MAX_IMAGES:
            raise SfbdError(f"--per-class {count:,} would pass the limit of {MAX_IMAGES:,} images")
        return taught.repeat(count), np.tile(np.arange(count), len(taught))

    def draw(
        self, labels: np.ndarray, indices: np.ndarray, seed: int, **options: Unpack[SamplerOptions]
    ) -> Iterator[np.ndarray]:
        """These images, in batches: float32, N x C x H x W, on [-1, 1]."""
        if seed < 0:
            raise SfbdError(f"seed is at least 0, not {seed}")
        if not self.labeller:
            return self._as_asked(labels, indices, seed, **options)

        def draw(labels: np.ndarray, indices: np.ndarray) -> np.ndarray:
            return np.concatenate(list(self._as_asked(labels, indices, seed, **options)))

        found = self.labeller.sort(labels, math.prod(self.shape), draw, np.random.default_rng(seed))
        return map(np.stack, batched(found, self.batch_size))

    def _as_asked(
        self, labels: np.ndarray, indices: np.ndarray, seed: int, **options: Unpack[SamplerOptions]
    ) -> Iterator[np.ndarray]:
        for start in range(0, len(labels), self.batch_size):
            part = slice(start, start + self.batch_size)
            keys = zip((labels[part] + 1).tolist(), indices[part].tolist(), strict=True)
            streams = [np.random.SeedSequence(seed, spawn_key=key) for key in keys]
            randoms = [np.random.default_rng(stream) for stream in streams]
            yield self.generate(randoms, labels[part], **options)

    @torch.inference_mode()
    def generate(
        self,
        randoms: Sequence[np.random.Generator],
        labels: ArrayLike = -1,
        **options: Unpack[SamplerOptions],
    ) -> np.ndarray:
        """One batch as `draw` gives it, with each image's noise from its own generator."""
        settings, classes = self._sampler(options), self._classes(labels, len(randoms))
        return self._solved(partial(generate, self.predictor, settings, classes), randoms)

    @torch.inference_mode()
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
        sigmas, classes = _for_each(sigma, len(images)), self._classes(labels, len(images))
        if not ((sigmas > 0) & (sigmas < math.inf)).all():
            raise SfbdError("σ is a positive number on the pixel scale [-1, 1]")
        result = np.empty(images.shape, np.float32)
        for start in range(0, len(images), self.batch_size):
            part = slice(start, start + self.batch_size)
            x = torch.tensor(images[part], dtype=torch.float32, device=self.device)
            levels = x.new_tensor(sigmas[part].tolist()).view(-1, 1, 1, 1)
            randoms = [np.random.default_rng([seed, start + i]) for i in range(len(x))]
            solve = partial(restore, self.predictor, self.spec.denoise, x, levels, classes[part])
            result[part] = self._solved(solve, randoms)
        return result

    def _solved(
        self, solve: Callable[[Noise], Tensor], randoms: Sequence[np.random.Generator]
    ) -> np.ndarray:
        """If float16 overflows, the model leaves it for good, and starts over on the same noise."""
        states = [random.bit_generator.state for random in randoms]
        with out_of_memory(f"lower --batch-size from {self.batch_size}"):
            images = solve(self._noise(randoms)).cpu().numpy()
        if np.isfinite(images).all():
            return images
        if self.predictor.dtype != torch.float16:
            raise SfbdError("the model's output is not finite: its input or its weights are bad")
        log.warning("float16 overflowed: going on in float32")
        self.predictor.dtype = torch.float32
        for random, state in zip(randoms, states, strict=True):
            random.bit_generator.state = state
        return self._solved(solve, randoms)

    def _noise(self, randoms: Sequence[np.random.Generator]) -> Noise:
        def noise() -> Tensor:
            draws = np.empty((len(randoms), *self.shape), np.float32)

            def fill(rows: np.ndarray) -> None:
                for row in rows:
                    randoms[row].standard_normal(dtype=np.float32, out=draws[row])

            # One core draws more slowly than a GPU denoises.
            threads = torch.get_num_threads() if self.device.type == "cuda" else 1
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(fill, np.array_split(np.arange(len(draws)), threads)))
            return torch.from_numpy(draws).to(self.device)

        return noise

    def _classes(self, labels: ArrayLike, count: int) -> Tensor:
        values = _for_each(labels, count)
        if not ((values >= -1) & (values < len(self.classes)) & (values % 1 == 0)).all():
            raise SfbdError(f"labels run from -1, for none, to {len(self.classes) - 1}")
        return torch.tensor(values.tolist(), dtype=torch.int64, device=self.device)

    def _sampler(self, options: SamplerOptions) -> Sampler:
        changes: dict[str, Any] = {k: value for k, value in options.items() if value is not None}
        if changes.get("guidance", 1) != 1 and not self.classes:
            raise SfbdError("guidance needs a model that has classes")
        try:
            return Sampler.model_validate(self.spec.sample.model_dump() | changes)
        except ValidationError as error:
            fault = error.errors()[0]
            raise SfbdError(f"{fault['loc'][0]} = {fault['input']!r}: {fault['msg']}") from None


def is_model(path: str | os.PathLike[str]) -> bool:
    return (Path(path) / WEIGHTS).is_file()


def load(
    path: str | os.PathLike[str], device: str | torch.device | None = None, precision: str = "auto"
) -> Model:
    """Open a MODEL folder, by default on a GPU if there is one."""
    spec, weights = ModelFiles.read(Path(path)).decode(f"the model {path}")
    model = Model(spec, pick_device(str(device) if device else None), precision)
    model.set_weights(weights)
    return model


def _as_pictures(batch: np.ndarray) -> np.ndarray:
    return to_bytes(batch).transpose(0, 2, 3, 1)


def _for_each(values: ArrayLike, count: int) -> np.ndarray:
    if np.shape(values) not in ((), (count,)):
        raise SfbdError(f"give one σ or label, or one for each of the {count} images")
    return np.broadcast_to(values, count)
