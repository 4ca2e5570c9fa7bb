"""Whether a series has stopped growing."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

FEWEST_SAMPLES = 3


@dataclass(frozen=True)
class Trend:
    early: float
    late: float
    allowed: float

    @classmethod
    def of(cls, series: Sequence[float], allowed: float) -> Trend:
        """From the median of the first third to that of the last, so that a spike is no growth."""
        third = len(series) // FEWEST_SAMPLES
        return cls(statistics.median(series[:third]), statistics.median(series[-third:]), allowed)

    @property
    def is_flat(self) -> bool:
        return self.late - self.early <= self.allowed
