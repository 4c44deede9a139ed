"""The refresh rate γ, and the controller that adapts it."""

import math
from dataclasses import dataclass

from sfbd.errors import SfbdError


def check_gamma(gamma: float) -> float:
    """`gamma`, if it is a share of the cache that a round can refresh."""
    if not 0 < gamma <= 1:
        raise SfbdError(
            f"γ is the share of the cache refreshed each round: above 0 and at most 1, not {gamma}"
        )
    return gamma


def parse_gamma(text: str) -> float | None:
    """A γ as people type it; None for `auto`."""
    if text == "auto":
        return None
    try:
        return check_gamma(float(text))
    except ValueError:
        raise SfbdError(f"γ is a number such as 0.02, or auto, not {text!r}") from None


@dataclass
class GammaController:
    """Adaptive γ: v_k = ρ v_{k−1} + (1 − ρ) δ_k² and γ_k = min(γ₀ / √v_k, Γ).

    δ is KID as a share of the worst KID so far, which frees γ₀ from the extractor's scale.
    So v starts at 1 and never exceeds it, and γ stays between γ₀ and Γ.
    """

    initial: float
    ceiling: float
    memory: float
    mean_square: float = 1.0
    worst_kid: float = 0.0

    @property
    def gamma(self) -> float:
        return min(self.initial / math.sqrt(max(self.mean_square, 1e-12)), self.ceiling)

    def observe(self, kid: float, copy_rate: float = 0.0) -> None:
        """Take in one evaluation. One that is not a number changes nothing."""
        if not math.isfinite(kid + copy_rate):
            return
        self.worst_kid = max(self.worst_kid, abs(kid))
        share = max(kid, 0) / self.worst_kid if self.worst_kid else 0.0
        # Copying the clean images lowers KID, so a copy counts as the worst kind of sample.
        delta = copy_rate + (1 - copy_rate) * share
        self.mean_square = self.memory * self.mean_square + (1 - self.memory) * delta**2
