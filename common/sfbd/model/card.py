"""The model card: what was trained and how, with no path or image from the data."""

import hashlib
import re
from typing import Any

from sfbd.config.schema import Config
from sfbd.data.pool import Pool
from sfbd.model.files import ModelSpec
from sfbd.model.record import Guarantee, Record, Verdict
from sfbd.text import printable

_METHODS = {
    "online": "Online SFBD",
    "sfbd": "SFBD",
    "ambient": "ambient score matching",
    "consistency": "ambient score matching with a consistency loss",
    "clean": "the EDM loss on the clean images alone",
}
_MOST_CLASSES_NAMED = 200
_BEGIN, _END = "<!-- The trainer rewrites this table with the weights -->", "<!-- End of it -->"
_STALE_ROWS = re.compile(
    r"^\| (Membership|Run|Limit on its AUC|Dataset \d+|Noisy images[^|]*|Steps|Trained on"
    r"|KID against the clean images|Samples that copy a clean image|SHA-256 of these weights)"
    r" \|.*\n?",
    re.MULTILINE,
)
_CLASS_ROW = re.compile(r"^(\| \d+ \| .* \| )[\d,]+ \|", re.MULTILINE)
_TESTED = """\
Each count is rounded by itself, and those of the classes include the clean images, so they need not
add up. σ is on the pixel scale [-1, 1]. `config.json` holds the verdict too, under one checksum
with the weights.

"Trained on" gives shares of the training batches, which repeat the few clean images far more often
than the others. Denoised images are noisy ones that the model restored while it trained.

The membership test asks how well these weights tell the people that they were trained on from
others who were held out. An AUC of 0.5 is chance. A pass is evidence, and no proof.

Training on noisy copies is not differential privacy. This model may reproduce clean images, and
show who gave them. It may reveal what the noise did not hide of the private ones. The owner of the
originals can test it further with `sfbd audit`.
"""
_STAND_INS = """
It was trained on stand-ins, which were drawn from noised statistics of the private images. The
counts here are theirs. `config.json` holds the guarantee too, under one checksum with the weights.
"""
_SAME_IMAGES = "These lines draw what `sfbd sample --seed 0` would for the same labels."
_UNSORTED = "It lacks the classifier that decides this model's labels, so more are wrong."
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


def model_card(
    config: Config,
    pool: Pool,
    step: int,
    figures: dict[str, Any],
    spec: ModelSpec,
    weights: bytes,
    sources: str,
) -> str:
    """`figures` are the newest evaluation's, named as in the status."""
    assert spec.privacy
    guarantee = spec.privacy.guarantee
    rows = privacy_facts(spec.privacy) | _facts(config, pool, step)
    rows |= {"Trained on": sources} | _evaluation(figures)
    rows["SHA-256 of these weights"] = hashlib.sha256(weights).hexdigest()
    return f"""---
library_name: sfbd
tags: [diffusion]
---

# A diffusion model trained with sfbd

{_BEGIN}
{table(rows)}

{_END}

{guaranteed(guarantee) + _STAND_INS if guarantee else _TESTED}{_classes(spec)}
## Sampling

sfbd is not in this folder: ask whoever sent it for a copy of sfbd's source, or for the ONNX file
below. sfbd needs Python 3.14 or later, and no GPU.

```sh
pip install PATH_TO_SFBD
sfbd sample THIS_FOLDER {"--per-class 100" if pool.classes else "--count 100"} --out samples
```

```python
import sfbd

images = sfbd.load("THIS_FOLDER").sample(16, seed=0)  # uint8, N x H x W x C
```

Or without torch: `sfbd export THIS_FOLDER --out model.onnx` writes a file that needs only
`pip install onnxruntime`. {_UNSORTED if guarantee and spec.classes else _SAME_IMAGES}

```python
{ONNX_SAMPLING.replace("LABEL", "0" if pool.classes else "-1")}```
"""


def with_facts_of(card: str, edited: str) -> str:
    """An `edited` card, with the table that `card` has. All that is outside the table stays."""
    block = re.compile(f"{_BEGIN}(.*?){_END}", re.DOTALL)
    facts = block.search(card)
    assert facts
    if not (old := block.search(edited)):  # Format 2 had no marks, and exact counts.
        classes = {row[1]: row[0] for row in _CLASS_ROW.finditer(card)}
        edited = _CLASS_ROW.sub(lambda row: classes.get(row[1], row[0]), edited)
        return f"{_STALE_ROWS.sub('', edited)}\n{facts[0]}\n"
    own = [line for line in old[1].split("\n") if line.strip() and not line.startswith("|")]
    return edited[: old.start()] + "\n".join([facts[0], *own]) + edited[old.end() :]


def guaranteed(guarantee: Guarantee) -> str:
    return f"""{guarantee.meaning}

That covers the model and all that is sampled from it, within these limits:

- The clean images, which the model may reproduce, are taken as public. So are any model that it
  started from, the class names, the settings, and the images' size, range and level of noise.
- It takes each image's class and person as the dataset records them. It does not cover how the
  dataset was made: the reading of folders and tables, the removal of repeats, or the choice of a
  test set, by which one person who joins may take another's place.
- Someone counts as several people if they are in several datasets, or if a dataset does not know
  that several images or volumes are theirs. For them the guarantee is that much weaker.
- Other uses of the same images add to it.
"""


def privacy_facts(record: Record) -> dict[str, str]:
    facts = _guarantee_facts(record.guarantee) if record.guarantee else _test_facts(record)
    for number, ancestor in enumerate(record.ancestors, 1):
        verdict = ancestor.verdict or "its own training images were not tested"
        facts[f"Ancestor {number}"] = f"{as_text(ancestor.origin, 200)}: {verdict}"
    return facts


def _guarantee_facts(guarantee: Guarantee) -> dict[str, str]:
    facts = {"Differential privacy": str(guarantee), "Its unit": guarantee.unit}
    if guarantee.total.runs > 1:
        facts["With earlier runs"] = str(guarantee.total)
    return facts


def _test_facts(record: Record) -> dict[str, str]:
    facts = {"Membership": f"{record.figure}: " * bool(record.figure) + record.verdict}
    if record.verdict == Verdict.FAIL:
        facts["Run"] = "**Failed.** These earlier weights had not passed: do not share them."
    elif record.run_failed:
        facts["Run"] = "**Failed** later. These are the last weights that passed."
    facts["Limit on its AUC"] = "**lifted**" if record.limit == 1 else f"{record.limit:g}"
    for number, site in enumerate(record.sites, 1):
        people = (
            ", each counted as a person" if site.people is None else f" of {site.people:,} people"
        )
        facts[f"Dataset {number}"] = (
            f"About {site.images:,} images{people}, at σ = {site.sigma:g}"
            + f": {site.figure}" * bool(site.figure)
        )
    return facts


def _facts(config: Config, pool: Pool, step: int) -> dict[str, str]:
    channels, height, width = pool.shape
    # The length follows from the number of people, so it is rounded too.
    taken, steps = (int(float(f"{count:.2g}")) for count in (step, config.train.steps))
    return {
        "Method": _METHODS[config.method],
        "Images": f"{height} x {width}, {'grey' if channels == 1 else 'colour'}",
        "Clean images": f"{len(pool.clean):,}",
        "Classes": str(len(pool.classes) or "none"),
        "Network": config.network.kind,
        "Steps": f"About {taken:,} of {steps:,}, in batches of {config.train.batch_size}",
    }


def _evaluation(figures: dict[str, Any]) -> dict[str, str]:
    if "kid" not in figures:
        return {}
    return {
        "KID against the clean images": (
            f"{figures['kid']:.3g} ({as_text(figures['extractor'])} features, when last evaluated)"
        ),
        "Samples that copy a clean image": f"{figures.get('copy_rate', 0):.1%}",
    }


def _classes(spec: ModelSpec) -> str:
    if not spec.classes:
        return ""
    named = list(spec.classes.items())[:_MOST_CLASSES_NAMED]
    rows = "".join(
        f"| {n} | {as_text(name)} | {size:,} |\n" for n, (name, size) in enumerate(named)
    )
    rest = "\n`config.json` names the rest.\n" * (len(spec.classes) > len(named))
    return f"\n## Classes\n\n| Label | Name | Training images |\n|--:|---|--:|\n{rows}{rest}"


def table(rows: dict[str, str]) -> str:
    return "\n".join(["| | |", "|---|---|", *(f"| {name} | {rows[name]} |" for name in rows)])


def as_text(text: str, most: int = 100) -> str:
    """Punctuation becomes character references, which Markdown never reads as markup."""
    return re.sub(r"[^\w ,-]|\b_|_\b", lambda mark: f"&#{ord(mark[0])};", printable(text, most))
