"""diffusers' recipe for training from scratch, tuned for a short run on a CPU.

It has the parts of that library's example: `UNet2DModel`, `DDPMScheduler`, AdamW with a cosine
decay and clipped gradients, mirrored images and `EMAModel`. Like sfbd, it gets the classes,
bfloat16, channels-last and our allocator settings.
"""

import math
import time
from dataclasses import dataclass

import numpy as np
import torch
from diffusers import DDIMScheduler, DDPMScheduler, EMAModel, UNet2DModel
from torch import Tensor
from torch.nn import functional as F

from benchmarks.quality.images import Images
from sfbd.device import pick_dtype
from sfbd.memory import keep_freed_memory
from sfbd.pixels import to_bytes, to_unit

_WARMUP_STEPS, _SAMPLING_BATCH = 50, 50


@dataclass(frozen=True)
class Tuning:
    widths: tuple[int, ...]
    learning_rate: float
    batch: int = 16
    prediction: str = "v_prediction"
    schedule: str = "squaredcos_cap_v2"
    sampling_steps: int = 20
    eta: float = 1.0
    """DDIM's share of fresh noise."""


class Peer:
    def __init__(self, originals: Images, tuning: Tuning) -> None:
        keep_freed_memory()
        torch.manual_seed(0)
        self.tuning, self.steps = tuning, 0
        self._images = torch.from_numpy(to_unit(originals.pixels))
        classes, labels = np.unique(originals.labels, return_inverse=True)
        self._labels, levels = torch.from_numpy(labels), len(tuning.widths)
        self._network = UNet2DModel(
            in_channels=self._images.shape[1],
            out_channels=self._images.shape[1],
            block_out_channels=tuning.widths,
            down_block_types=("DownBlock2D",) * levels,
            up_block_types=("UpBlock2D",) * levels,
            layers_per_block=1,
            attention_head_dim=32,
            # torch's bfloat16 kernel is slow unless a group has a multiple of 16 channels.
            norm_num_groups=math.gcd(*tuning.widths) // 16,
            resnet_time_scale_shift="scale_shift",
            num_class_embeds=len(classes),
        ).to(memory_format=torch.channels_last)
        self._noising = DDPMScheduler(
            beta_schedule=tuning.schedule, prediction_type=tuning.prediction
        )

    def train(self, seconds: float) -> None:
        """The learning rate decays by the clock, so the run is fitted to its time."""
        weights, tuning = list(self._network.parameters()), self.tuning
        optimizer = torch.optim.AdamW(weights, betas=(0.9, 0.99), weight_decay=1e-6, fused=True)
        average = EMAModel(weights, use_ema_warmup=True, power=0.6, foreach=True)
        began = time.monotonic()
        while (done := (time.monotonic() - began) / seconds) < 1:
            self.steps += 1
            share = min(1, self.steps / _WARMUP_STEPS) * (1 + math.cos(math.pi * done)) / 2
            optimizer.param_groups[0]["lr"] = tuning.learning_rate * share
            self._loss().backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
            optimizer.zero_grad()
            average.step(weights)
        average.copy_to(weights)

    @torch.inference_mode()
    def sample(self, count: int) -> np.ndarray:
        """uint8, N x C x H x W, with the classes in the training set's proportions."""
        solver = DDIMScheduler.from_config(self._noising.config, timestep_spacing="trailing")
        solver.set_timesteps(self.tuning.sampling_steps)
        batches = []
        for labels in self._labels[:count].split(_SAMPLING_BATCH):
            x = torch.randn(len(labels), *self._images.shape[1:])
            for level in solver.timesteps:
                output = self._predict(x, level, labels)
                x = solver.step(output, level, x, self.tuning.eta, True).prev_sample
            batches.append(x)
        return to_bytes(torch.cat(batches).numpy())

    def _loss(self) -> Tensor:
        size = self.tuning.batch
        rows, levels = torch.randint(len(self._images), (size,)), torch.randint(1000, (size,))
        images = self._images[rows]
        images = torch.where(torch.rand(size, 1, 1, 1) < 0.5, images.flip(3), images)
        target = noise = torch.randn_like(images)
        if self.tuning.prediction == "v_prediction":
            target = self._noising.get_velocity(images, noise, levels)
        noisy = self._noising.add_noise(images, noise, levels)
        return F.mse_loss(self._predict(noisy, levels, self._labels[rows]), target)

    def _predict(self, x: Tensor, levels: Tensor, labels: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=pick_dtype(x.device) == torch.bfloat16):
            x = x.contiguous(memory_format=torch.channels_last)
            return self._network(x, levels, labels).sample.float()
