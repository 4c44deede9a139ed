"""The two budgets of a run. A row is one use of one image, in any phase and by any method."""

from typing import NamedTuple

import numpy as np

from sfbd.config.schema import Config
from sfbd.data.pool import Pool
from sfbd.data.split import apportion

VIEWS = {"none": 1, "mirror": 2, "turns": 8}
"""Of one image, under each symmetry."""
_FEWEST_USES, _PEOPLE_A_USE, _MOST_USES = 4, 60, 2000
_AMPLE_NOISE = 0.4
_UNBOUNDED = 1 << 36
_ROWS_FOR_DETAIL = 64_000
"""Enough to learn what texture is. More rows of a few clean images add nothing."""


class Rows(NamedTuple):
    clean: int = 0
    private: int = 0


def uses_a_person(people: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    """For datasets of so many `people`, at these levels of noise.

    The leak grows with the uses of each person. It falls with their noise, and with the crowd that
    they hide in, where noisier people count for less: those teach nothing at the lower levels.
    """
    crowd = np.square(sigma[:, None] / sigma).clip(max=1) @ people
    uses = crowd / _PEOPLE_A_USE * (sigma / _AMPLE_NOISE).clip(max=1)
    return uses.clip(_FEWEST_USES, _MOST_USES)


def allowances(config: Config, pool: Pool) -> tuple[np.ndarray, np.ndarray]:
    """For each dataset, the people who are trained on, and the uses of each."""
    people = np.subtract(pool.site_people, apportion(config.privacy.unseen, pool.site_people))
    if config.privacy.limit == 1:
        return people, np.full(len(people), _UNBOUNDED)
    return people, uses_a_person(people, np.array([dataset.sigma for dataset in pool.datasets]))


def budget(config: Config, pool: Pool) -> Rows:
    """Past one, the model tells who took part. Past the other, it copies the clean images."""
    train = config.train
    views = max(VIEWS[train.symmetry], 2 if train.jitter else 1)  # Jitter mirrors.
    return Rows(
        clean=len(pool.clean) * views * train.clean_uses,
        private=0 if config.method == "clean" else int(np.dot(*allowances(config, pool))),
    )


def most_steps(config: Config, pool: Pool) -> int:
    """The longest run that is worth taking within the budgets."""
    allowed = budget(config, pool)
    worth = _ROWS_FOR_DETAIL + len(pool.clean) ** 2 / _PEOPLE_A_USE
    rows = min(allowed.private, _MOST_USES * pool.people) + min(allowed.clean, worth)
    return max(1, int(rows) // config.train.batch_size)
