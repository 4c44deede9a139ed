"""The data card of a release: what the set is, and how it scored. Real counts are rounded."""

from collections import Counter
from importlib.metadata import version

from sfbd.model.card import as_text, guaranteed, privacy_facts, table
from sfbd.model.files import ModelSpec
from sfbd.model.record import Record
from sfbd.output.images import Contents
from sfbd.privacy.summary import Audit, about, beside_verdict, tested
from sfbd.quality.utility import TITLES, Utility

_MOST_CLASSES_NAMED = 200


def data_card(spec: ModelSpec, contents: Contents, seed: int, evidence: str) -> str:
    """`evidence` is `audited` or `proven`."""
    channels, height, width = spec.shape
    facts = {
        "Images": f"{len(contents.labels):,}, {height} x {width}, "
        + ("grey" if channels == 1 else "colour"),
        "Drawn by": f"`model/`, with seed {seed}, in sfbd {version('sfbd')}",
    }
    return f"""---
tags: [synthetic, image]
---

# A synthetic image set

**These images are synthetic, and not for diagnosis.** A diffusion model drew them, having learnt
from noisy copies of private images. They are not records of real people or cases. They may show
what cannot occur, and lack what is rare.
A label says what the model was asked for, and is unchecked.

{table(facts)}
{_classes(contents)}
```python
from datasets import load_dataset

images = load_dataset("imagefolder", data_dir="THIS_FOLDER/images", split="train")
```

`sha256sum --check SHA256SUMS` shows that the files are those that were released.

{evidence}"""


def proven(record: Record) -> str:
    assert record.guarantee
    return f"## Privacy\n\n{guaranteed(record.guarantee)}\n{table(privacy_facts(record))}\n"


def audited(audit: Audit, utility: list[Utility]) -> str:
    assert audit.record
    findings = "\n".join(f"- {line}" for line in (*beside_verdict(audit), *tested(audit)))
    scores = "\n".join(map(_scores, utility)) or "Not scored, since the set has no classes.\n"
    return f"""## Use

{scores}
## Privacy

These very files and the model passed an audit against the originals: see `report.html`. That is
evidence, and no proof. Training on noisy copies is not differential privacy.

{findings}

What the model was trained on, and the run's own test:

{table(privacy_facts(audit.record))}
"""


def _classes(contents: Contents) -> str:
    if not contents.classes:
        return ""
    counts, named = Counter(contents.labels.tolist()), contents.classes[:_MOST_CLASSES_NAMED]
    rows = "".join(f"| {n} | {as_text(name)} | {counts[n]:,} |\n" for n, name in enumerate(named))
    rest = "\n`model/config.json` names the rest.\n" * (len(contents.classes) > len(named))
    return f"\n| Class | Name | Images |\n|--:|---|--:|\n{rows}{rest}"


def _scores(utility: Utility) -> str:
    rows = "".join(
        "| The {} | {:.1%} | {:.1%} to {:.1%} |\n".format(title, score.accuracy, *score.interval)
        for kind, title in TITLES.items()
        if (score := getattr(utility, kind))
    )
    # Without a verdict, the cause may name a class that must not leave.
    verdict = "" if utility.better is None else f"\n{utility.verdict}\n"
    return (
        f"A small classifier was tested on real images of {about(utility.people)} other people.\n\n"
        "| Trained on | Accuracy, as a mean over classes | 95% interval |\n|---|--:|--:|\n"
        f"{rows}{verdict}"
    )
