"""What every row is given, and what it gives back."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

PATIENCE_SECONDS = 120


class BenchError(Exception):
    """A row could not be measured."""


@dataclass(frozen=True)
class Settings:
    qfaas: Path
    output: Path
    quick: bool

    def repeats(self, usual: int) -> int:
        return max(1, usual // 10) if self.quick else usual


@dataclass(frozen=True)
class Finding:
    what: str
    measured: str
    target: str
    met: bool
    figures: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        verdict = "met" if self.met else "MISSED"
        return f"{verdict:<8}{self.what}\n{'':21}{self.measured}  [target: {self.target}]"
