"""The table that `--utility` prints."""

from sfbd.quality.utility import TITLES, Utility
from sfbd.text import printable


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
