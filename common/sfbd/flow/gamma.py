"""The refresh rate γ, fixed or adaptive."""

import math
from dataclasses import dataclass
from typing import Any

from sfbd.config.gamma import GammaSetting


@dataclass
class Gamma:
    """Adaptive γ: v_k = ρ v_{k−1} + (1 − ρ) δ_k² and γ_k = min(γ₀ / √v_k, Γ).

    δ is KID as a share of the worst KID so far, which frees γ₀ from the extractor's scale.
    So v starts at 1 and never exceeds it, and γ stays between γ₀ and Γ.
    """

    initial: float
    ceiling: float
    memory: float
    setting: GammaSetting = "auto"
    """v follows KID even while this fixes γ."""
    mean_square: float = 1.0
    worst_kid: float = 0.0

    @property
    def value(self) -> float:
        if self.setting != "auto":
            return self.setting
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

    def state_dict(self) -> dict[str, float]:
        return {"mean_square": self.mean_square, "worst_kid": self.worst_kid}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.mean_square, self.worst_kid = state["mean_square"], state["worst_kid"]
