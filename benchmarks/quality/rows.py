"""What the benchmark trains. The first row of each study is its yardstick."""

from dataclasses import dataclass, field, replace
from typing import Any

from sfbd.config.settings import read_preset

STEPS = read_preset("demo")["train.steps"]
SHORT = 1000
"""The steps of the studies that have many rows."""
FRESH = "fresh:"
"""Before an `init`, it asks for that model's network with random weights."""


@dataclass(frozen=True)
class Site:
    """A range of a seed's images, noised at one level."""

    start: int
    stop: int
    sigma: float


@dataclass(frozen=True)
class Data:
    source: str
    sites: tuple[Site, ...]
    clean: int = 50
    labelled: bool = False


@dataclass(frozen=True, eq=False)
class Row:
    study: str
    name: str
    data: Data
    settings: dict[str, Any] = field(default_factory=dict)
    sampling: dict[str, Any] = field(default_factory=dict)
    samples: int = 1500

    @property
    def title(self) -> str:
        return f"{self.study}: {self.name}"


FASHION = Data("fashion", (Site(50, 5050, 0.59),))
CIFAR = Data("cifar", (Site(50, 5050, 0.2),))
_NEVER = 1e-9
_PRETRAINED = "google/ddpm-cifar10-32"


def _originals(data: Data) -> Data:
    return replace(data, sites=(), clean=5050)


def _methods(study: str, data: Data) -> list[Row]:
    return [
        Row(study, "Oracle: trained on the originals", _originals(data), {"method": "clean"}),
        Row(study, "Online SFBD, the default", data),
        Row(study, "Online SFBD, three times as long", data, {"train.steps": 3 * STEPS}),
        Row(study, "A cache filled once", data, {"flow.gamma": _NEVER}),
        Row(study, "`ambient`", data, {"method": "ambient"}),
        Row(study, "`consistency`", data, {"method": "consistency"}),
    ]


def _short(study: str, data: Data, rows: dict[str, dict[str, Any]]) -> list[Row]:
    return [Row(study, name, data, {"train.steps": SHORT} | rows[name]) for name in rows]


def _rates() -> list[Row]:
    rows: dict[str, dict[str, Any]] = {"m = 20, adaptive γ": {}}
    rows |= {f"m = 20, γ = {gamma}": {"flow.gamma": gamma} for gamma in (0.03, 0.1, 0.3)}
    rows["m = 2, adaptive γ"] = {"flow.round_steps": 2}
    rows["m = 2, γ = 0.1"] = {"flow.round_steps": 2, "flow.gamma": 0.1}
    return _short("Refresh rate", FASHION, rows)


def _other_settings() -> list[Row]:
    slopes = {"denoise.solver": "heun-slope", "denoise.levels": 8, "denoise.sigma_min": 0.002}
    rows: dict[str, dict[str, Any]] = {
        "The defaults": {},
        "Denoising by slope-form Heun on EDM's grid": slopes,
        "No jitter, and no more weight for detail": {"train.jitter": 0, "flow.detail_weight": 0},
        "`sfbd`, the original method": {"method": "sfbd"},
        "`clean`: the 50 clean images alone": {"method": "clean"},
    }
    return _short("Other settings", FASHION, rows)


def _samplers() -> list[Row]:
    samplers = {
        "Slope-form Heun, 18 levels, 35 evaluations": {"solver": "heun-slope", "levels": 18},
        "Multistep, 17 evaluations": {"solver": "multistep", "levels": 17},
        "Multistep, 10 evaluations, the default": {},
    }
    return [Row("Samplers", name, FASHION, sampling=samplers[name]) for name in samplers]


def _sites() -> list[Row]:
    quiet, loud = Site(50, 350, 0.2), Site(350, 5050, 0.59)
    sets = {"Both": (quiet, loud), "300 at σ = 0.2": (quiet,), "4,700 at σ = 0.59": (loud,)}
    short = {"train.steps": SHORT}
    return [Row("Two noise levels", name, Data("fashion", sets[name]), short) for name in sets]


def _no_clean() -> list[Row]:
    data = Data("fashion", (Site(50, 5050, 0.2),), clean=0)
    return [
        Row("No clean images", "Online SFBD", data),
        Row("No clean images", "`ambient`", data, {"method": "ambient"}),
    ]


def _warm_start() -> list[Row]:
    """The network is 100 times the demo's, so everything else is small."""
    data = Data("fashion", (Site(50, 150, 0.2),))
    brief = {"train.steps": 40, "train.batch_size": 8, "eval.every": 0, "init": _PRETRAINED}
    rows = {f"From `{_PRETRAINED}`": brief, "From nothing": brief | {"init": FRESH + _PRETRAINED}}
    return [Row("Warm start", name, data, rows[name], samples=100) for name in rows]


ROWS = [
    *_methods("Fashion-MNIST, σ = 0.59", FASHION),
    *_methods("CIFAR-10, σ = 0.2", CIFAR),
    *_rates(),
    *_other_settings(),
    *_samplers(),
    *_sites(),
    *_no_clean(),
    Row("Classes", "Online SFBD", replace(FASHION, labelled=True)),
    *_warm_start(),
]
