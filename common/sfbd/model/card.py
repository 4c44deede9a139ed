"""The model card: what was trained and how, with no path or image from the data."""

import re
from typing import Any

from sfbd.config.schema import Config
from sfbd.data.pool import Pool
from sfbd.text import printable

_METHODS = {
    "online": "Online SFBD",
    "sfbd": "SFBD",
    "ambient": "ambient score matching",
    "consistency": "ambient score matching with a consistency loss",
    "clean": "the EDM loss on the clean images alone",
}
_MOST_CLASSES_NAMED = 200
ONNX_SAMPLING = """\
import json, numpy as np, onnxruntime

session = onnxruntime.InferenceSession("model.onnx")
model = json.loads(session.get_modelmeta().custom_metadata_map["sfbd"])
seed, labels = 0, np.full(16, LABEL)  # Indices into model["classes"]; -1 is no class.
keys = [np.random.SeedSequence(seed, spawn_key=(c + 1, i)) for i, c in enumerate(labels)]
randoms, terms = [np.random.default_rng(key) for key in keys], [np.float32(1)]
for step in model["steps"]:
    for _ in range(step["noises"]):
        terms.append(np.stack([r.standard_normal(model["shape"], np.float32) for r in randoms]))
    x = sum(weight * term for weight, term in zip(step["weights"], terms))
    terms += session.run(None, {"x": x, "sigma": np.array(step["sigma"], "f"), "labels": labels})
images = np.rint((terms[-1] + 1) * 127.5).astype(np.uint8).transpose(0, 2, 3, 1)
"""


def model_card(config: Config, pool: Pool, step: int, figures: dict[str, Any]) -> str:
    """`figures` are the newest evaluation's and membership test's, named as in the status."""
    return f"""---
library_name: sfbd
tags: [diffusion]
---

# A diffusion model trained with sfbd

{_table(_facts(config, pool, step))}

σ is on the pixel scale [-1, 1].
{_classes(pool)}
## Tests

{_table(_tests(config, figures))}

The membership test asks how well these weights tell the noisy images that they were trained on from
others that were held out. An AUC of 0.5 is chance. A pass is evidence, and no proof.

Training on noisy copies is not differential privacy. This model may reproduce clean images, and
may reveal what the noise did not hide of the private ones. The owner of the originals can test it
further with `sfbd audit`.

## Sampling

Install sfbd from a copy of its source, with Python 3.11 or later. It needs no GPU.

```sh
pip install PATH_TO_SFBD
sfbd sample THIS_FOLDER {"--per-class 100" if pool.classes else "--count 100"} --out samples
```

```python
import sfbd

images = sfbd.load("THIS_FOLDER").sample(16, seed=0)  # uint8, N x H x W x C
```

Or without torch: `sfbd export THIS_FOLDER --out model.onnx` writes a file that needs only
`pip install onnxruntime`. These lines draw what `sfbd sample --seed 0` would for the same labels.

```python
{ONNX_SAMPLING.replace("LABEL", "0" if pool.classes else "-1")}```
"""


def _facts(config: Config, pool: Pool, step: int) -> dict[str, str]:
    channels, height, width = pool.shape
    facts = {
        "Method": _METHODS[config.method],
        "Images": f"{height} x {width}, {'grey' if channels == 1 else 'colour'}",
    }
    for sigma in pool.noise_levels:
        facts[f"Noisy images at σ = {sigma:g}"] = f"{(pool.noisy.sigmas == sigma).sum():,}"
    return facts | {
        "Noisy images held out": f"{len(pool.unseen):,}",
        "Clean images": f"{len(pool.clean):,}",
        "Classes": str(len(pool.classes) or "none"),
        "Network": config.network.kind + (", from a pretrained model" if config.init else ""),
        "Steps": f"{step:,} of {config.train.steps:,}, in batches of {config.train.batch_size}",
    }


def _tests(config: Config, figures: dict[str, Any]) -> dict[str, str]:
    limit = config.privacy.limit
    tests = {
        "Membership": str(figures["membership"]),
        "Limit on its AUC": "**lifted**" if limit == 1 else f"{limit:g}",
    }
    if "membership_auc" in figures:
        auc = f"AUC {figures['membership_auc']:.2f} ± {figures['membership_error']:.2f}"
        tests["Membership"] = f"{auc}: {figures['membership']}"
        if figures["membership"] == "too few images to tell":
            tests["Limit on its AUC"] += ", which so few images cannot enforce"
    if "kid" in figures:
        when = f"step {figures['kid_step']:,}"
        features = f"{_as_text(figures['extractor'])} features"
        tests["KID against the clean images"] = f"{figures['kid']:.3g} ({features}, {when})"
        tests["Samples that copy a clean image"] = f"{figures.get('copy_rate', 0):.1%} ({when})"
    return tests


def _classes(pool: Pool) -> str:
    if not pool.classes:
        return ""
    named = list(pool.classes.items())[:_MOST_CLASSES_NAMED]
    rows = "".join(
        f"| {n} | {_as_text(name)} | {size:,} |\n" for n, (name, size) in enumerate(named)
    )
    rest = "\n`config.json` names the rest.\n" * (len(pool.classes) > len(named))
    return f"\n## Classes\n\n| Label | Name | Training images |\n|--:|---|--:|\n{rows}{rest}"


def _table(rows: dict[str, str]) -> str:
    return "\n".join(["| | |", "|---|---|", *(f"| {name} | {rows[name]} |" for name in rows)])


def _as_text(text: str) -> str:
    """Punctuation becomes character references, which Markdown never reads as markup."""
    return re.sub(r"[^\w ,-]|\b_|_\b", lambda mark: f"&#{ord(mark[0])};", printable(text, 100))
