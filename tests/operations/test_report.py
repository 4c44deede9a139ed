"""RUN/report.html."""

import json
import re
from xml.etree import ElementTree

from hypothesis import given, settings
from hypothesis import strategies as st

from harness import Training, train, wait_for
from operations.live import ENDLESS, advance
from sfbd_services import AdminClient
from sfbd_services.report.chart import chart
from sfbd_services.report.history import MOST_POINTS, Curve, History


def test_a_finished_report_is_self_contained_and_keeps_names_as_text(tiny_dataset, tmp_path):
    run = tmp_path / '<b>run & "co"'
    train(tiny_dataset, run, {"train.steps": 24, "eval.every": 8})
    page = (run / "report.html").read_text()
    assert "<h1>&lt;b&gt;run &amp; &quot;co&quot;</h1>" in page and "<b>run" not in page
    assert "finished: step 24 of 24" in page and "stale" not in page
    assert re.findall(r"Generated at step (\d+)", page) == ["8", "16", "24"]
    assert {"Loss", "KID", "γ", "Drift"} <= set(re.findall(r'aria-label="(.*?) by step"', page))
    assert set(re.findall(r'(?:src|href)="([^,"]*)', page)) == {"data:image/png;base64"}
    assert "<script" not in page and 'http-equiv="refresh"' not in page


def test_the_report_is_refreshed_during_the_run(tiny_dataset, tmp_path, monkeypatch):
    monkeypatch.setattr("sfbd_services.trainer.observe.journal._REPORT_SECONDS", 0.2)
    report = tmp_path / "run/report.html"
    with Training(tiny_dataset, report.parent, ENDLESS):
        admin = AdminClient(report.parent)
        advance(admin, 9)
        admin.set_gamma(0.125)
        page = wait_for(
            lambda: (
                report.exists() and "admin set-gamma 0.125" in (text := report.read_text()) and text
            )
        )
    assert 'http-equiv="refresh"' in page and "paused: step" in page


def test_history_drops_steps_lost_in_a_crash_and_passes_over_torn_lines(tmp_path):
    def line(event, step, **fields):
        return json.dumps({"event": event, "time": 0, "step": step, **fields}) + "\n"

    path = tmp_path / "metrics.jsonl"
    before = "".join(line("status", step, loss=1.0) for step in (10, 20, 30))
    last = line("status", 25, loss=0.5)
    path.write_text(before + '{"event": "sta\n' + line("start", 20) + last[:9])
    history = History(path)
    history.catch_up()
    assert history.curves["loss"].points == [(10, 1.0), (20, 1.0)]
    with path.open("a") as file:
        file.write(last[9:] + line("status", 26, loss=float("nan")))
    history.catch_up()
    assert history.curves["loss"].points == [(10, 1.0), (20, 1.0), (25, 0.5)]


def test_a_long_curve_keeps_its_ends_in_bounded_memory():
    curve = Curve()
    for step in range(0, 390_001, 20):
        curve.add(step, step / 2)
    assert MOST_POINTS // 2 <= len(curve.points) <= MOST_POINTS
    assert (curve.points[0], curve.points[-1]) == ((0, 0), (390_000, 195_000))


@settings(deadline=None, derandomize=True, max_examples=200)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False, width=32), min_size=1, max_size=4))
def test_any_finite_figures_are_drawn_inside_the_chart(values):
    figure = ElementTree.fromstring(chart("a < b", {"": list(enumerate(values))}, len(values)))
    dots = [(float(dot.get("cx")), float(dot.get("cy"))) for dot in figure.iter("circle")]
    assert len(dots) == len(values)
    assert all(0 <= x <= 400 and 0 <= y <= 190 for x, y in dots)
