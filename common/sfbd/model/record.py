"""A run's membership test of some weights, or its guarantee. It is stored under their checksum."""

from enum import StrEnum
from typing import ClassVar, Self

from sfbd.config.schema import Natural, Section


class Verdict(StrEnum):
    """From the best to the worst."""

    CLEAN_ONLY = "trained on the clean images alone"
    GUARANTEED = "bounded by differential privacy"
    PASS = "pass"
    PARTIAL = "pass for this run's own training"
    """The model of `--init` may have been trained on the people who are held out here."""
    CLOSE = "too close to the limit to tell"
    FEW = "too few people to tell"
    NOT_MEASURED = "not measured"
    LIFTED = "limit lifted"
    FAIL = "fail"

    @property
    def badness(self) -> int:
        return list(Verdict).index(self)

    @property
    def is_pass(self) -> bool:
        return self.badness <= Verdict.PARTIAL.badness


class Figure(Section):
    auc: float
    error: float
    """The standard error of `auc`."""

    def __str__(self) -> str:
        return f"AUC {self.auc:.2f} ± {self.error:.2f}"


class Site(Section):
    """One dataset. Its counts are rounded, and leave out the unseen."""

    fingerprint: str
    """The dataset's. It is a checksum of noisy images, so it tells nothing to one without them."""
    sigma: float
    images: Natural
    people: Natural | None
    """None if nothing said whose the images are, so that each counted as a person."""
    figure: Figure | None = None


class Ancestor(Section):
    """A model that these weights started from, through `--init`."""

    origin: str
    verdict: Verdict | None
    """None for a foreign model, whose images are not ours to test."""
    datasets: tuple[str, ...] = ()
    """The fingerprints of those that it was trained on."""


class Total(Section):
    """What the runs on one dataset have spent together."""

    epsilon: float
    delta: float
    runs: Natural

    def __str__(self) -> str:
        runs = f"{self.runs} run{'s' * (self.runs > 1)}"
        return f"ε = {self.epsilon:g} at δ = {self.delta:.3g}, in {runs}"


class Guarantee(Section):
    """Differential privacy, for adding or removing one person."""

    epsilon: float
    delta: float
    total: Total
    """With the earlier runs, on the dataset that had spent most."""

    unit: ClassVar[str] = "one person, with all the images that one dataset groups as theirs"
    """The same words for every model, since whether all have a known person is private."""

    def __str__(self) -> str:
        return f"ε = {self.epsilon:g} and δ = {self.delta:g}"

    @property
    def meaning(self) -> str:
        return (
            f"This model is differentially private, with {self}: adding or removing {self.unit}, "
            f"changes the chance of any result by a factor of at most e^{self.epsilon:g}, plus δ."
        )


class Record(Section):
    verdict: Verdict
    """Never better than an ancestor's."""
    limit: float
    figure: Figure | None
    sites: tuple[Site, ...]
    ancestors: tuple[Ancestor, ...] = ()
    """The nearest first."""
    unseen: Natural | None = None
    """`privacy.unseen`, unless that was the default, which would give away an exact count."""
    by_person: bool = True
    run_failed: bool = False
    """Whether later weights of the run failed the test."""
    guarantee: Guarantee | None = None
    """With one there is no test, and no site is described."""

    def after_failure(self) -> Self:
        """A doubt about these weights now counts against them."""
        verdict = self.verdict if self.verdict.is_pass else Verdict.FAIL
        return self.model_copy(update={"verdict": verdict, "run_failed": True})


def inherited(own: Verdict, ancestors: tuple[Ancestor, ...]) -> Verdict:
    """Training on does not undo what the first weights had learnt."""
    past = [ancestor.verdict or Verdict.PARTIAL for ancestor in ancestors]
    return max([own, *past, *[Verdict.PARTIAL] * bool(past)], key=lambda verdict: verdict.badness)
