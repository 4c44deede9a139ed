"""When rounds begin, and which slots each one refreshes."""

import random
from dataclasses import dataclass
from fractions import Fraction


@dataclass(frozen=True)
class Rounds:
    """Rounds of `length` steps, counted so that one begins at step `first`."""

    first: int
    length: int

    def begins(self, step: int) -> bool:
        return (step - self.first) % self.length == 0

    def next_after(self, step: int) -> int:
        return step + self.length - (step - self.first) % self.length


@dataclass
class Refresh:
    """The slots of Eq. 14: γN distinct ones a round, the fraction carried exactly."""

    slots: int
    seed: int
    carry: Fraction = Fraction(0)

    def draw(self, step: int, gamma: float) -> list[int]:
        """The slots for the round that begins at `step`."""
        # Through its text, so that 0.1 is one tenth and not the nearest binary fraction.
        count, self.carry = divmod(self.carry + Fraction(str(gamma)) * self.slots, 1)
        return random.Random(f"{self.seed}/{step}").sample(range(self.slots), count)
