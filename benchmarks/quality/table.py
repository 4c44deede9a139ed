"""The results as Markdown."""

from collections.abc import Iterator, Sequence
from statistics import mean, stdev

from benchmarks.quality.rows import Row

type Figures = dict[str, float]


def table_lines(rows: Sequence[Row], results: dict[Row, dict[int, Figures]]) -> Iterator[str]:
    """One table a study. The ratio is to the study's first row, on the seeds that both have."""
    for study in dict.fromkeys(row.study for row in rows):
        members = [row for row in rows if row.study == study and results[row]]
        if not members:
            continue
        cells = [_cells(row, results[row], results[members[0]]) for row in members]
        columns = [title for title in cells[0] if any(one[title] for one in cells)]
        yield f"### {study}\n"
        yield f"| | {' | '.join(columns)} |"
        yield "|---|" + "--:|" * len(columns)
        for row, one in zip(members, cells, strict=True):
            yield f"| {row.name} | {' | '.join(one[title] for title in columns)} |"
        yield ""


def _cells(row: Row, runs: dict[int, Figures], first: dict[int, Figures]) -> dict[str, str]:
    def shown(key: str, form: str, spread: bool = False) -> str:
        if not (values := [run[key] for run in runs.values() if key in run]):
            return ""
        return f"{mean(values):{form}}" + (
            f" ± {stdev(values):{form}}" if spread and values[1:] else ""
        )

    seeds = runs.keys() & first.keys()
    ratio = sum(runs[s]["fid"] for s in seeds) / sum(first[s]["fid"] for s in seeds) if seeds else 0
    return {
        "Seeds": str(len(runs)),
        "FID": shown("fid", ".1f", spread=True),
        "Ratio": f"{ratio:.2f}" if ratio else "",
        "Copies": shown("copies", ".1%"),
    }
