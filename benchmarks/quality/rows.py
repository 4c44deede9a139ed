"""What the benchmark trains. The first row of each study is its yardstick."""

from dataclasses import dataclass, field, replace
from typing import Any

SHORT = 1000
"""The steps of the studies that are not headlines."""


@dataclass(frozen=True)
class Site:
    """A range of a seed's private images, noised at one level."""

    start: int
    stop: int
    sigma: float


@dataclass(frozen=True)
class Data:
    source: str
    sites: tuple[Site, ...]
    clean: int = 50
    """With no sites, the private images are clean too."""


@dataclass(frozen=True, eq=False)
class Row:
    study: str
    name: str
    data: Data
    settings: dict[str, Any] = field(default_factory=dict)
    headline: bool = False
    """Only these have several seeds, restored images and a classifier."""

    @property
    def title(self) -> str:
        return f"{self.study}: {self.name}"


CELLS = Data("cells", (Site(0, 5000, 0.59),), clean=80)
CIFAR = Data("cifar", (Site(0, 5000, 0.2),))
FASHION = Data("fashion", (Site(0, 5000, 0.59),))


def _methods(study: str, data: Data) -> list[Row]:
    return [
        Row(study, "Oracle", replace(data, sites=()), {"method": "clean"}, headline=True),
        Row(study, "The default", data, headline=True),
        Row(study, "`ambient`", data, {"method": "ambient"}, headline=True),
    ]


def _rates() -> list[Row]:
    """On CIFAR-10, where the cache has the largest part."""
    rows: dict[str, dict[str, Any]] = {"Adaptive, from 0.012 to 0.024": {}}
    rows |= {"A cache filled once": {"flow.gamma": 1e-9}, "γ = 0.06": {"flow.gamma": 0.06}}
    return [Row("Refresh rate", name, CIFAR, rows[name]) for name in rows]


def _guard(name: str, data: Data) -> list[Row]:
    rows: dict[str, dict[str, Any]] = {
        "None": {"privacy.unseen": 0, "privacy.limit": 1},
        "The default": {},
    }
    return [Row(f"The guard, on {name}", row, data, rows[row], headline=True) for row in rows]


def _short(study: str, rows: dict[str, tuple[Data, dict[str, Any]]]) -> list[Row]:
    return [Row(study, n, data, {"train.steps": SHORT} | more) for n, (data, more) in rows.items()]


_QUIET, _LOUD = Site(0, 300, 0.2), Site(300, 5000, 0.59)
_NO_CLEAN = Data("fashion", (Site(0, 5000, 0.2),), clean=0)

ROWS = [
    *_methods("Blood cells, σ = 0.59", CELLS),
    *_methods("CIFAR-10, σ = 0.2", CIFAR),
    *_methods("Fashion-MNIST, σ = 0.59", FASHION),
    *_rates(),
    *_guard("CIFAR-10", CIFAR),
    *_guard("Fashion-MNIST", FASHION),
    *_short(
        "Two noise levels",
        {
            "Both": (Data("fashion", (_QUIET, _LOUD)), {}),
            "4,700 at σ = 0.59": (Data("fashion", (_LOUD,)), {}),
        },
    ),
    *_short(
        "No clean images",
        {"The default": (_NO_CLEAN, {}), "`ambient`": (_NO_CLEAN, {"method": "ambient"})},
    ),
]
