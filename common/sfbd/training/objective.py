"""What M-Proj minimises: each image's loss, whichever source it came from."""

from collections.abc import Callable

import torch
from torch import Tensor

from sfbd.config.schema import Config
from sfbd.diffusion.augment import augment
from sfbd.diffusion.losses import add_noise, consistency_pair, denoising_loss, saturate
from sfbd.training.batch import Batch

type Predict = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
"""D(x, σ, labels, augmentation)."""


def batch_losses(
    config: Config, batch: Batch, spectrum: Tensor, predict: Predict, teacher: Predict
) -> Tensor:
    """`spectrum` is the predictor's `variance`.

    `teacher` has the averaged weights: a network that follows its own can collapse.
    """
    device, marks = spectrum.device, batch.consistency
    batch = batch.map(lambda tensor: tensor.to(device, non_blocking=True))
    images, held, sigma, labels = batch.images.float(), batch.held_sigma, batch.sigma, batch.labels
    detail = sigma.flatten() < config.scale.detail
    images, warps = augment(config.train, images, held.flatten() > 0, batch.jittered, detail)
    if config.train.symmetry == "none":  # The class may be a side, which jitter's mirror changes.
        labels = labels.masked_fill(batch.jittered & (warps[:, 0] > 0), -1)
    x = add_noise(images, held, sigma, torch.randn_like(images))

    # The marks are on the host, so the device is never awaited.
    if config.method == "consistency" and len(rolled := marks.nonzero().flatten()):
        rows, solver = rolled.to(device, non_blocking=True), config.denoise

        def denoise(x: Tensor, sigma: Tensor) -> Tensor:
            return teacher(x, sigma, labels[rows], warps[rows]).clamp(-1, 1)

        with torch.no_grad():
            x[rows], images[rows] = consistency_pair(
                denoise, images[rows], held[rows], sigma[rows], solver.sigma_min, solver.levels
            )
        held = held.index_fill(0, rows, 0)

    prediction = predict(x, sigma, labels, warps)
    if config.train.saturate:
        prediction = saturate(prediction)
    return denoising_loss(prediction, x, images, held, sigma, spectrum)
