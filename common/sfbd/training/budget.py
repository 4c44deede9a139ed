"""The two budgets of a run. A row is one use of one image, in any phase and by any method."""

from typing import NamedTuple

from sfbd.config.schema import Config
from sfbd.data.pool import Pool

VIEWS = {"none": 1, "mirror": 2, "turns": 8}
"""Of one image, under each symmetry."""
_FEWEST_USES, _PEOPLE_A_USE, _MOST_USES = 10, 60, 2000
_UNBOUNDED = 1 << 48
_ROWS_FOR_DETAIL = 64_000
"""Enough to learn what texture is. More rows of a few clean images add nothing."""


class Rows(NamedTuple):
    clean: int = 0
    private: int = 0


def uses_a_person(people: int) -> float:
    """The leak grows with the uses of each person, and falls with their number."""
    return min(max(_FEWEST_USES, people / _PEOPLE_A_USE), _MOST_USES)


def budget(config: Config, pool: Pool) -> Rows:
    """Past one, the model tells who took part. Past the other, it copies the clean images."""
    train, people = config.train, pool.people - config.privacy.unseen
    uses = _UNBOUNDED if config.privacy.limit == 1 else uses_a_person(people)
    views = max(VIEWS[train.symmetry], 2 if train.jitter else 1)  # Jitter mirrors.
    return Rows(
        clean=len(pool.clean) * views * train.clean_uses,
        private=0 if config.method == "clean" else int(uses * people),
    )


def most_steps(config: Config, pool: Pool) -> int:
    """The longest run that is worth taking within the budgets."""
    allowed, clean = budget(config, pool), len(pool.clean)
    worth = _ROWS_FOR_DETAIL + clean * uses_a_person(clean)
    rows = min(allowed.private, _MOST_USES * pool.people) + min(allowed.clean, worth)
    return max(1, int(rows) // config.train.batch_size)
