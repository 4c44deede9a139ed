"""The refresh rate γ, and the controller that adapts it."""

import math
from dataclasses import dataclass
from typing import Any

from sfbd.config.gamma import GammaSetting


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


class Gamma:
    """The one owner of a run's γ. The controller follows KID even while γ is fixed."""

    def __init__(self, setting: GammaSetting, controller: GammaController) -> None:
        self._setting, self._controller = setting, controller

    @property
    def value(self) -> float:
        return self._controller.gamma if self._setting == "auto" else self._setting

    @property
    def is_adaptive(self) -> bool:
        return self._setting == "auto"

    def set(self, setting: GammaSetting) -> None:
        self._setting = setting

    def observe(self, kid: float, copy_rate: float) -> None:
        self._controller.observe(kid, copy_rate)

    def forget_scale(self) -> None:
        """For a change of extractor: each has a scale of its own."""
        self._controller.worst_kid = 0.0

    def state_dict(self) -> dict[str, Any]:
        controller = self._controller
        return {"mean_square": controller.mean_square, "worst_kid": controller.worst_kid}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._controller.mean_square = state["mean_square"]
        self._controller.worst_kid = state["worst_kid"]
