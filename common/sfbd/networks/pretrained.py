"""A diffusers `UNet2DModel`, trained on DDPM's schedule, as a denoiser."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sfbd.config.schema import Network
from sfbd.errors import SfbdError
from sfbd.networks.backbone import Backbone
from sfbd.networks.layers import EDM_LABELS, label_table, pad_to_multiple


class DiffusersUNet(Backbone):
    """D(x, σ). DDPM's input at time t is x / √(1 + σ²), where σ² = (1 − ᾱ_t) / ᾱ_t."""

    def __init__(self, network: Network, shape: tuple[int, int, int], classes: int) -> None:
        super().__init__()
        diffusers, source = _diffusers(), network.diffusers or {}
        if not {"unet", "scheduler"} <= source.keys():
            raise SfbdError("a diffusers network comes from --init MODEL")
        channels = {"in_channels": shape[0], "out_channels": shape[0]}
        # The class embedding is added to the time embedding, and ours is ready to add.
        self.unet = diffusers.UNet2DModel.from_config(
            source["unet"] | channels | {"class_embed_type": "identity", "dropout": network.dropout}
        )
        try:
            scheduler = diffusers.DDPMScheduler.from_config(source["scheduler"])
        except NotImplementedError:
            schedule = source["scheduler"]["beta_schedule"]
            raise SfbdError(f"diffusers' DDPMScheduler has no beta schedule {schedule!r}") from None
        self.predicts = scheduler.config.prediction_type
        kept = scheduler.alphas_cumprod.double().clamp(1e-12, 1 - 1e-12)
        self.log_sigmas = nn.Buffer(((1 - kept) / kept).log().float() / 2, persistent=False)
        self.multiple = 2 ** (len(self.unet.config.block_out_channels) - 1)
        # Both start at zero, so that the wrapped model is at first unchanged.
        width = self.unet.time_embedding.linear_2.out_features
        self.label = label_table(classes, width)
        self.augment = nn.Parameter(torch.zeros(EDM_LABELS, width))

    def hidden_weights(self) -> list[nn.Parameter]:
        return self._convolutions_but(self.unet.conv_in, self.unet.conv_out)

    def forward(self, x: Tensor, sigma: Tensor, labels: Tensor, augment: Tensor) -> Tensor:
        scale = (1 + sigma.square()).rsqrt()
        condition = self.label(labels + 1) + augment[:, :EDM_LABELS] @ self.augment
        padded = pad_to_multiple(x * scale, self.multiple)
        output = self.unet(padded, self._time(sigma.flatten()), condition).sample
        output = output[:, :, : x.shape[2], : x.shape[3]].float()
        if self.predicts == "v_prediction":
            return scale * (scale * x - sigma * output)
        return x - sigma * output if self.predicts == "epsilon" else output

    def _time(self, sigma: Tensor) -> Tensor:
        """The schedule's time at `sigma`, interpolated in log σ."""
        table = self.log_sigmas
        above = torch.searchsorted(table, sigma.log()).clamp(1, len(table) - 1)
        share = (sigma.log() - table[above - 1]) / (table[above] - table[above - 1])
        return above - 1 + share.clamp(0, 1)


def read_pretrained(name: str, channels: int) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The `network.diffusers` setting and the weights of a hub model or a folder."""
    diffusers, folder = _diffusers(), _folder(name)
    unets = [*folder.glob("unet/config.json"), *folder.glob("config.json")]
    schedulers = sorted(folder.glob("**/scheduler_config.json"))
    if not unets or not schedulers:
        raise SfbdError(f"--init {name}: neither our model nor a UNet2DModel with its scheduler")
    unet, scheduler = (json.loads(paths[0].read_bytes()) for paths in (unets, schedulers))
    if unet.get("_class_name") != "UNet2DModel" or "beta_schedule" not in scheduler:
        raise SfbdError(f"--init {name}: only a UNet2DModel with a DDPM schedule can be used")
    if unet.get("num_class_embeds") or unet.get("class_embed_type"):
        raise SfbdError(f"--init {name}: only an unconditional UNet2DModel can be used")
    loaded = diffusers.UNet2DModel.from_pretrained(
        unets[0].parent, use_safetensors=True, low_cpu_mem_usage=False
    )
    weights, theirs = loaded.state_dict(), (loaded.config.in_channels, loaded.config.out_channels)
    if (theirs, channels) == ((3, 3), 1):  # Grey goes in as three equal colours.
        weights["conv_in.weight"] = weights["conv_in.weight"].sum(1, keepdim=True)
        for key in ("conv_out.weight", "conv_out.bias"):
            weights[key] = weights[key].mean(0, keepdim=True)
    elif theirs != (channels, channels):
        raise SfbdError(f"--init {name} maps {theirs[0]} channels to {theirs[1]}, not {channels}")
    source = {"unet": _public(unet), "scheduler": _public(scheduler)}
    return source, {f"network.unet.{key}": value for key, value in weights.items()}


def _folder(name: str) -> Path:
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=["*.json", "*.safetensors"]))
    except (OSError, ValueError) as error:
        raise SfbdError(
            f"--init {name} is not a folder, and the hub did not supply it "
            f"({type(error).__name__}): pass a folder that holds the model"
        ) from None


def _public(config: dict[str, Any]) -> dict[str, Any]:
    """Without diffusers' own notes, which may hold a local path."""
    return {key: value for key, value in config.items() if not key.startswith("_")}


def _diffusers() -> Any:
    try:
        import diffusers
    except ImportError:
        raise SfbdError("this model needs diffusers: pip install '.[diffusers]'") from None
    return diffusers
