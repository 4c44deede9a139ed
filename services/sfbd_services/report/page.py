"""The report's HTML."""

import time
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from html import escape
from importlib.resources import files

from sfbd_services.disk import Place
from sfbd_services.report.chart import chart
from sfbd_services.report.history import History
from sfbd_services.rpc.status import Fields, Phase, figures, headline

MOST_SAMPLE_ROWS = 10

_CHARTS = {
    "Loss": {"loss": ""},
    "KID": {"kid": ""},
    "Held-out loss": {"held_out_loss": ""},
    "Membership": {"membership_auc": "AUC", "membership_error": "standard error"},
    "γ": {"gamma": "asked", "effective_gamma": "effective"},
    "Images a second": {"images_per_second": ""},
    "Age in steps": {"cache_age_steps": "cache", "weight_staleness_steps": "weights"},
    "Drift": {"drift": ""},
    "Copy rate": {"copy_rate": ""},
}
_STYLE = (files("sfbd_services.report") / "style.css").read_text("utf-8")
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_RELOAD_SECONDS = 30


def page(
    name: str,
    status: Fields,
    history: History,
    preview: Callable[[int], Place],
    settings: Iterable[str],
    about: Iterable[str],
) -> str:
    """`preview` gives the file of the samples that were generated at a step."""
    live = not Phase(status["phase"]).has_ended
    charts = [
        chart(
            title,
            {label: history.curves[key].points for key, label in lines.items()},
            status["step"],
        )
        for title, lines in _CHARTS.items()
    ]
    events = [
        f"<tr><td>{_clock(when)}<td>step {step:,}<td>{escape(words)}"
        for when, step, words in history.events
    ]
    samples = "".join(_samples(history, preview))
    configuration = escape("\n".join(settings))
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        f'<meta http-equiv="refresh" content="{_RELOAD_SECONDS}">' if live else "",
        f"<title>{escape(name)}: {status['phase']}</title><style>{_STYLE}</style>",
        f"<h1>{escape(name)}</h1><small>As of {_clock(time.time())}</small>",
        f'<progress value="{status["step"]}" max="{status["steps"]}"></progress>',
        f"<p><b>{escape(headline(status))}</b>",
        *(f"<p>{escape(line)}" for line in figures(status)),
        *(f"<p>{escape(line)}" for line in about),
        *(f'<p class="advice">{escape(advice)}' for advice in status["advice"]),
        "<h2>Generated samples</h2>",
        f'<div class="samples">{samples or "<p>None so far: they come with evaluations."}</div>',
        "<h2>Curves, by step</h2>",
        f'<div class="charts">{"".join(charts) or "<p>None so far."}</div>',
        f"<h2>Starts and commands</h2><table>{''.join(events)}</table>",
        f"<details><summary>Configuration</summary><pre>{configuration}</pre></details></html>",
    ]
    return "\n".join(parts)


def _samples(history: History, preview: Callable[[int], Place]) -> Iterator[str]:
    """The first, the newest, and evenly between."""
    steps = [step for step, _ in history.evaluations.points]
    gaps = MOST_SAMPLE_ROWS - 1
    chosen = {steps[round(row * (len(steps) - 1) / gaps)] for row in range(gaps + 1) if steps}
    if any(history.classes):
        names = "".join(f"<span>{escape(name)}</span>" for name in history.classes)
        yield f'<div class="sample"><span></span><div class="names">{names}</div></div>'
    for step in sorted(chosen):
        if preview(step).exists():
            data = b64encode(preview(step).read_bytes()).decode()
            yield (
                f'<figure class="sample"><figcaption>step {step:,}</figcaption>'
                f'<img alt="Generated at step {step}" src="data:image/png;base64,{data}"></figure>'
            )


def _clock(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"
