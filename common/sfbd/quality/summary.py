"""What `sfbd evaluate` prints."""

from sfbd.quality.evaluation import Evaluation
from sfbd.quality.utility import TITLES, Utility
from sfbd.text import printable


def describe_evaluation(result: Evaluation) -> list[str]:
    bias = {True: "  biased upwards: fewer images than dimensions", False: ""}
    name, pixels = result.extractor, result.pixel_distance
    rows = {
        f"FID ({name})": f"{result.fid:.2f}{bias[result.fid_biased]}",
        f"KID ({name})": f"{result.kid:.5f}",
        f"Precision ({name})": f"{result.precision:.3f}",
        f"Recall ({name})": f"{result.recall:.3f}",
        "Pixel distance": "not measured at this size"
        if pixels is None
        else f"{pixels:.2f}{bias[result.pixel_distance_biased]}",
        "Copy rate (pixels)": f"{result.copy_rate:.2%}",
    }
    shape = "x".join(map(str, result.shape))
    lines = [f"{result.samples:,} samples against {result.references:,} references, at {shape}"]
    lines += [f"  {label:<24}{value}" for label, value in rows.items()]
    if name != "inception":
        lines.append("Published figures use --extractor inception, and do not compare with these.")
    return lines + (["", *describe(result.utility)] if result.utility else [])


def describe(utility: Utility) -> list[str]:
    scores = {kind: score for kind in TITLES if (score := getattr(utility, kind))}
    columns = scores.values()
    rows = [
        ("Trained on", [TITLES[kind] for kind in scores]),
        ("Images", [f"{score.images:,}" for score in columns]),
        ("Mean over classes", [f"{score.accuracy:.1%}" for score in columns]),
        ("  95% interval", ["{:.1%}-{:.1%}".format(*score.interval) for score in columns]),
        ("All references", [f"{score.overall:.1%}" for score in columns]),
        *(
            (f"  {printable(name, 20)}", [f"{score.by_class[name]:.1%}" for score in columns])
            for name in utility.synthetic.by_class
        ),
    ]
    people = f" of {utility.people:,} people" * (utility.people < utility.references)
    return [
        f"A classifier's accuracy on {utility.references:,} references{people}",
        *(f"  {title:<22}{''.join(f'{cell:>14}' for cell in cells)}" for title, cells in rows),
        *utility.notes,
        utility.verdict,
        *filter(None, [utility.advice]),
    ]
