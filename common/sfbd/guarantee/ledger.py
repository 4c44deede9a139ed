"""What a run may ask of the private images, what that costs, and each dataset's record of it."""

import fcntl
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from pydantic import BaseModel, ValidationError

from sfbd.data.writer import sync
from sfbd.errors import SfbdError
from sfbd.model.record import Total

LEDGER = "spent.jsonl"
"""In a dataset's folder: a line for each run."""
_NAMING_SHARE = 0.1
"""Of δ."""


class Query(BaseModel, frozen=True):
    """A noisy sum over people, which may be taken `times` times."""

    noise: float
    """The noise's deviation, over the most that one person can add."""
    rate: float = 1.0
    """The chance that a person is in any one sum."""
    times: int = 1


class Spending(BaseModel, frozen=True):
    """All of one run's queries. They are fixed before any image is read."""

    epsilon: float
    delta: float
    queries: dict[str, Query]
    naming: float
    """The chance of naming a class that only one person has. It is part of `delta`."""


def calibrated(relative: Mapping[str, Query], epsilon: float, delta: float) -> Spending:
    """These queries, with their noise scaled alike until they add up to `epsilon`."""
    import dp_accounting

    def scaled(factor: float) -> dict[str, Query]:
        return {n: q.model_copy(update={"noise": q.noise * factor}) for n, q in relative.items()}

    naming, guess = _NAMING_SHARE * delta, dp_accounting.get_sigma_gaussian(epsilon, delta)
    factor = dp_accounting.calibrate_dp_mechanism(
        lambda: _accountant(epsilon),
        lambda factor: _event(scaled(factor).values()),
        epsilon,
        delta - naming,
        dp_accounting.LowerEndpointAndGuess(0.9 * guess, 1.1 * guess),
        tol=guess / 1000,
    )
    return Spending(epsilon=epsilon, delta=delta, queries=scaled(factor), naming=naming)


def total(runs: Sequence[Spending]) -> Total:
    """Of `runs` together, rounded up."""
    event = _event(query for run in runs for query in run.queries.values())
    accountant = _accountant(max(run.epsilon for run in runs)).compose(event)
    epsilon = accountant.get_epsilon(sum(run.delta - run.naming for run in runs))
    delta = sum(run.delta for run in runs)
    return Total(epsilon=math.ceil(100 * epsilon) / 100, delta=delta, runs=len(runs))


def earlier(dataset: Path) -> list[Spending]:
    """The runs that a dataset has paid for. One that could not record another is refused."""
    with _locked(dataset) as file:
        return _read(file, dataset)[0]


def charge(dataset: Path, spending: Spending) -> list[Spending]:
    """Record a run, on the disk, and return all that the dataset has now paid for."""
    with _locked(dataset) as file:
        runs, whole = _read(file, dataset)
        file.truncate(len(whole))
        file.write(b"\n" * bool(whole) + spending.model_dump_json().encode() + b"\n")
        file.flush()
        sync(dataset / LEDGER, dataset)
    return [*runs, spending]


def _accountant(epsilon: float) -> Any:
    from dp_accounting.pld import PLDAccountant

    return PLDAccountant(value_discretization_interval=epsilon / 4000)


def _event(queries: Iterable[Query]) -> Any:
    import dp_accounting as dp

    def one(query: Query) -> Any:
        event = dp.GaussianDpEvent(query.noise)
        return event if query.rate == 1 else dp.PoissonSampledDpEvent(query.rate, event)

    return dp.ComposedDpEvent([dp.SelfComposedDpEvent(one(q), q.times) for q in queries])


@contextmanager
def _locked(dataset: Path) -> Iterator[IO[bytes]]:
    try:
        with (dataset / LEDGER).open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield file
    except OSError as error:
        raise SfbdError(
            f"--epsilon records what it spends in {dataset / LEDGER}, which cannot be written: "
            f"{error.strerror}"
        ) from None


def _read(file: IO[bytes], dataset: Path) -> tuple[list[Spending], bytes]:
    """The runs, and their lines, less the last one's end."""
    file.seek(0)
    whole, end, last = file.read().rpartition(b"\n")
    # A crash may have cut the last line short, before its run could use anything.
    if last.count(b"}") == last.count(b"{") > 0:
        whole += end + last
    try:
        return [Spending.model_validate_json(line) for line in whole.splitlines()], whole
    except ValidationError:
        raise SfbdError(
            f"{dataset / LEDGER} is damaged, so what the dataset has spent is unknown: "
            "restore it from a copy"
        ) from None
