"""The results as Markdown."""

from collections.abc import Iterator, Sequence
from statistics import mean, stdev

from benchmarks.quality.rows import Row

Figures = dict[str, float]


def table_lines(rows: Sequence[Row], results: dict[Row, dict[int, Figures]]) -> Iterator[str]:
    """One table a study. Ratios are to the study's first row, on the seeds that both have."""
    for study in dict.fromkeys(row.study for row in rows):
        members = [row for row in rows if row.study == study and results[row]]
        if not members:
            continue
        first = results[members[0]]
        yield f"### {study}\n"
        yield "| | Seeds | FID | Pixel | Copies | FID ratio | Pixel ratio |"
        yield "|---|--:|--:|--:|--:|--:|--:|"
        for row in members:
            runs = results[row]
            cells = [_title(row, runs), str(len(runs))]
            cells += [_spread([run[key] for run in runs.values()]) for key in ("fid", "pixel")]
            cells.append(f"{mean(run['copies'] for run in runs.values()):.1%}")
            cells += [_ratio(runs, first, key) for key in ("fid", "pixel")]
            yield f"| {' | '.join(cells)} |"
        yield ""


def _title(row: Row, runs: dict[int, Figures]) -> str:
    if not row.data.labelled:
        return row.name
    agreement, accuracy = (
        mean(run[key] for run in runs.values()) for key in ("agreement", "accuracy")
    )
    return f"{row.name}: the classifier agrees with {agreement:.0%} (real images: {accuracy:.0%})"


def _spread(values: list[float]) -> str:
    return f"{mean(values):.1f}" + (f" ± {stdev(values):.1f}" if len(values) > 1 else "")


def _ratio(runs: dict[int, Figures], first: dict[int, Figures], key: str) -> str:
    seeds = runs.keys() & first.keys()
    if not seeds:
        return ""
    return f"{mean(runs[s][key] for s in seeds) / mean(first[s][key] for s in seeds):.2f}"
