"""What the benchmark trains. The first row of each study is its yardstick."""

from dataclasses import dataclass, field, replace
from typing import Any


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

    @property
    def title(self) -> str:
        return f"{self.study}: {self.name}"


SETS = {
    "Blood cells, σ = 0.59": Data("cells", (Site(0, 5000, 0.59),), clean=80),
    "Chest radiographs, σ = 0.4": Data("chests", (Site(0, 5000, 0.4),), clean=30),
    "CIFAR-10, σ = 0.2": Data("cifar", (Site(0, 5000, 0.2),)),
    "Fashion-MNIST, σ = 0.59": Data("fashion", (Site(0, 5000, 0.59),)),
}
_AMBIENT = {"method": "ambient"}

ROWS = []
for study, data in SETS.items():
    ROWS += [
        Row(study, "Oracle", replace(data, sites=()), {"method": "clean"}),
        Row(study, "The default", data),
        Row(study, "`ambient`", data, _AMBIENT),
    ]
for clean in (0, 5, 20, 80):
    study, data = f"{clean} clean images", replace(SETS["CIFAR-10, σ = 0.2"], clean=clean)
    flow = {} if clean else {"method": "online"}
    ROWS += [Row(study, "`ambient`", data, _AMBIENT), Row(study, "`online`", data, flow)]
