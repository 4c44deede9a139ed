"""When rounds begin, and which slots each one refreshes."""

import random
from collections.abc import Iterator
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


@dataclass(frozen=True)
class Schedule:
    """The steps from `start` to `end`. A method with no cache has no rounds."""

    start: int
    end: int
    cadence: Rounds | None

    @property
    def pretraining(self) -> range:
        first = self.cadence.first if self.cadence else self.end
        return range(self.start, min(first, self.end))

    @property
    def has_rounds(self) -> bool:
        return any(self.rounds())

    def rounds(self) -> Iterator[range]:
        """The steps of each. The first and the last may be part of one."""
        step = max(self.start, self.pretraining.stop)
        while self.cadence and step < self.end:
            steps = range(step, min(self.cadence.next_after(step), self.end))
            yield steps
            step = steps.stop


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
