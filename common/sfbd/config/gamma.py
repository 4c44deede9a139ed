"""The refresh rate γ as people give it."""

from typing import Literal

from sfbd.errors import SfbdError

GammaSetting = float | Literal["auto"]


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
