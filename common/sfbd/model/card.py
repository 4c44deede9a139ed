"""The model card: what was trained and how, with no name, path or image from the data."""

from typing import Any

from sfbd.config.schema import Config
from sfbd.data.pool import Pool

_METHODS = {
    "online": "Online SFBD",
    "sfbd": "SFBD",
    "ambient": "ambient score matching",
    "consistency": "ambient score matching with a consistency loss",
    "clean": "the EDM loss on the clean images alone",
}
_FIGURES = {
    "kid": "KID against the clean images",
    "noisy_kid": "KID of re-noised samples against the noisy images",
    "copy_rate": "Share of samples that copy a clean image",
}


def model_card(config: Config, pool: Pool, step: int, evaluation: dict[str, Any]) -> str:
    channels, height, width = pool.shape
    facts: dict[str, object] = {
        "Method": _METHODS[config.method],
        "Images": f"{height} x {width}, {'grey' if channels == 1 else 'colour'}",
    }
    for sigma in pool.noise_levels:
        facts[f"Noisy images at σ = {sigma:g}"] = f"{(pool.noisy.sigmas == sigma).sum():,}"
    facts |= {
        "Clean images": f"{len(pool.clean):,}",
        "Classes": len(pool.classes) or "none",
        "Network": config.network.kind + (", from a pretrained model" if config.init else ""),
        "Steps": f"{step:,} of {config.train.steps:,}, in batches of {config.train.batch_size}",
    }
    for name in (name for name in _FIGURES if name in evaluation):
        features = "" if name == "copy_rate" else f"`{evaluation['extractor']}` features, "
        facts[_FIGURES[name]] = (
            f"{evaluation[name]:.3g} ({features}step {evaluation['kid_step']:,})"
        )
    rows = "\n".join(f"| {name} | {value} |" for name, value in facts.items())
    return f"""---
library_name: sfbd
tags: [diffusion]
---

# A diffusion model trained with sfbd

| | |
|---|---|
{rows}

σ is on the pixel scale [-1, 1].

```python
import sfbd

images = sfbd.load("this folder").sample(16, seed=0)  # uint8, N x H x W x C
```

Training on noisy copies is not differential privacy. This model may reproduce clean images, and
may reveal what the noise did not hide of the private ones. `sfbd audit` looks for copies.
"""
