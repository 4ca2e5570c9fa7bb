"""Alternates contenders, so that whatever else the machine does falls on all of them."""

from __future__ import annotations

import dataclasses
import statistics
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Figures = TypeVar("Figures", bound="DataclassInstance")

WARM_UP_SECONDS = 1
ROUND_SECONDS = 2
FLAT = 1.25
"""Loopback figures that differ by less than this are within the noise."""


def alternate(contenders: Mapping[str, Callable[[int], Figures]], rounds: int) -> dict[str, Figures]:
    """Each contender runs a load for so many seconds. Gives the median of each figure over the rounds."""
    names = list(contenders)
    for name in names:
        contenders[name](WARM_UP_SECONDS)
    loads: dict[str, list[Figures]] = {name: [] for name in names}
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            loads[name].append(contenders[name](ROUND_SECONDS))
    return {
        name: type(measured[0])(*map(statistics.median, zip(*map(dataclasses.astuple, measured))))
        for name, measured in loads.items()
    }
