"""What the accuracies of `--utility` come to, in words."""

from sfbd.quality.scores import Gain, Score
from sfbd.text import printable

SAMPLES_A_CLASS = 1000
_CLOSE = 0.03
"""A set that is this near to another in accuracy is as good as it."""


def is_better(gain: Gain) -> bool:
    return gain.interval[0] > 0


def verdict_on(gain: Gain, clean: Score) -> str:
    low, high = gain.interval
    chance = ", which may be chance" * (low <= 0 <= high)
    return (
        f"The synthetic set is {'better' if is_better(gain) else 'no better'} than the "
        f"{clean.images:,} clean images alone: {gain}{chance}."
    )


def advice_on(scores: dict[str, Score], gains: dict[str, Gain]) -> str | None:
    """The next thing to try, if the samples fail to beat the clean images or trail real ones."""
    ours = scores["synthetic"]
    ahead = [
        kind
        for kind, gain in gains.items()
        if kind != "clean" and gain.mean < -_CLOSE and gain.interval[1] < 0
    ]
    if not ahead:
        if "clean" not in gains or is_better(gain := gains["clean"]):
            return None
        if gain.mean > _CLOSE:
            return "Test on more people, above all in the smallest classes: these are too few."
        if scores["clean"].accuracy > 1 - _CLOSE:
            return "The clean images are enough for these classes: try a harder task."
    if ours.images < SAMPLES_A_CLASS * len(ours.by_class):
        return f"Draw more samples: `sfbd sample --per-class {SAMPLES_A_CLASS}`."
    if "noisy" in scores and gains["noisy"].mean > -_CLOSE:
        return (
            "The noisy images teach little more than the samples, so the noise may be the limit. "
            "Add private images, or find a lower σ or a larger size with `sfbd preview`."
        )
    best = scores[ahead[0]] if ahead else scores["clean"]
    worst = max(ours.by_class, key=lambda name: best.by_class[name] - ours.by_class[name])
    return (
        "Train again with a longer --time, or add clean images, above all of "
        f"{printable(worst, 40)}, where the samples lose most."
    )
