"""An audit as a printable page, for a reader who is no specialist. It shows no image."""

from collections.abc import Iterable
from datetime import UTC, datetime
from html import escape
from importlib.metadata import version

from sfbd.privacy.ranking import AUC_LIMIT
from sfbd.privacy.summary import (
    HEADLINES,
    Audit,
    Table,
    attack_table,
    beside_verdict,
    copy_table,
    part_table,
    tested,
)

_STYLE = """
@page { margin: 14mm; }
body { max-width: 182mm; margin: 1em auto; font: 9pt/1.3 system-ui, sans-serif; color: #111; }
h1 { margin: 0; font-size: 1.6em; }
h2 { margin: .9em 0 .2em; font-size: 1.15em; }
p, ul { margin: .3em 0; }
ul { padding-left: 1.3em; }
table { width: 100%; margin: .4em 0; border-collapse: collapse; }
th, td { padding: .1em .8em .1em 0; border-bottom: 1px solid #ccc; text-align: left; }
table:last-of-type td { font-size: .85em; overflow-wrap: anywhere; }
.verdict { margin-top: .6em; padding: .1em .9em .5em; border: 2px solid #a60; }
.pass { border-color: #275; }
.leak { border-color: #b11; }
@media print { body { margin: 0; } }
"""

_COPIES = (
    "Does the model reproduce the private images, called originals here? Images that it generated, "
    "the samples, were compared with every original. The control is real images that the model "
    "never saw, and shows how often mere likeness is taken for a copy."
)
_MEMBERSHIP = (
    "Could someone who holds the model and a person's images tell that they took part? AUC is how "
    "often an attack picks the one who did from a pair of people: 0.50 is guessing, and 1.00 is "
    "always. The last column is the share of them that it identifies while wrongly accusing 1 in "
    "100 others. Guessing identifies 1%."
)
_LIMIT = (
    f"Why the limit is {AUC_LIMIT:.2f}: an attacker is then right in 6 pairs of 10, where a coin "
    "is right in 5, and it is about the lowest that a control of a few hundred people can "
    "confirm. It is sfbd's own choice, and no legal standard. A pass needs the upper end of every "
    "AUC for everyone to be within it, and no site or class to stand out above it. Brackets are "
    "90% intervals, which count people. Datasets and classes are numbered as on the model's card."
)
_NOT_TESTED = (
    "Stronger attacks, such as those that train models of their own or also hold the noisy images.",
    "The risk to any one person. The figures are averages, and unusual images are more exposed.",
    "Copies of part of an image, a sample that resembles a person, and samples not drawn here.",
    "What the model tells about the group, such as the names and rough sizes of its classes.",
    "The noisy dataset and the training run's other files.",
)


def render_report(result: Audit) -> str:
    """A page that stands alone: it loads nothing, and names no file, class or person."""
    membership = "<p><b>Not tested.</b>"
    if result.membership:
        membership = _table(attack_table(result.membership)) + _table(part_table(result.membership))
    levels = ", ".join(f"{sigma:g}" for sigma in result.noise_levels)
    record = [
        ["Record", "This page holds only for the files with these checksums"],
        ["Training noise σ", f"{levels}, on pixels from -1 to 1" if levels else "Not known"],
        ["The run's own test", result.record.verdict if result.record else "Not recorded"],
        *([f"SHA-256 of {name}", digest] for name, digest in result.model_sha256.items()),
        ["SHA-256 of the samples", result.samples_sha256],
    ]
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Privacy audit: {result.verdict}</title>
<style>{_STYLE}</style>
<h1>Privacy audit of an image model</h1>
<p>{datetime.now(UTC):%Y-%m-%d %H:%M} UTC, by sfbd {escape(version("sfbd"))}.
Training on noisy copies does not make images anonymous, and is not differential privacy.
<div class="verdict {result.verdict.replace(" ", "-")}">
<h2>{HEADLINES[result.verdict]}</h2>{_list(beside_verdict(result))}
</div>
<h2>Copies</h2><p>{_COPIES}{_table(copy_table(result))}
<h2>Membership</h2><p>{escape(_MEMBERSHIP)}{membership}
<p>{escape(_LIMIT)}
<h2>What was tested</h2>{_list(tested(result))}
<h2>What was not tested</h2>{_list(_NOT_TESTED)}
{_table(record)}
</html>
"""


def _list(items: Iterable[str]) -> str:
    return "<ul>" + "".join(f"<li>{escape(item)}" for item in items) + "</ul>"


def _table(table: Table) -> str:
    rows = (
        "<tr>" + "".join(f"<{'td' if number else 'th'}>{escape(cell)}" for cell in cells)
        for number, cells in enumerate(table)
    )
    return "<table>" + "\n".join(rows) + "</table>"
