"""Online SFBD, Algorithm 1 of the paper. Every rank runs it."""

from collections.abc import Callable
from typing import Protocol

from sfbd.flow.schedule import Schedule


class Flow(Protocol):
    """What changes the cache. Rank 0 does it, and the other ranks meet it at their next step."""

    def fill(self) -> None:
        """D-Proj, Eq. 8: denoise every noisy image into its slot, unless that has been done."""

    def adapt_gamma(self) -> float:
        """γ for the coming round: fixed, or steered by the evaluations so far."""

    def refresh(self, gamma: float) -> None:
        """γ-D-Proj, Eq. 14: replace a share γ of the cache. The first round has the fill's."""


def online_sfbd(schedule: Schedule, m_proj: Callable[[range], None], flow: Flow) -> None:
    """`m_proj` takes optimiser steps. A resumed run's `schedule` holds only what is left."""
    m_proj(schedule.pretraining)  # On the clean and the noisy images.
    if schedule.has_rounds:
        flow.fill()
    for steps in schedule.rounds():
        gamma = flow.adapt_gamma()
        flow.refresh(gamma)
        m_proj(steps)  # On the cache and the clean images.


class Following:
    """The flow on every rank but 0: nothing to do."""

    def fill(self) -> None:
        pass

    def adapt_gamma(self) -> float:
        return 0.0

    def refresh(self, gamma: float) -> None:
        pass
