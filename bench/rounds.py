"""Alternates contenders, so that whatever else the machine does falls on all of them."""

from __future__ import annotations

import dataclasses
import statistics
from collections.abc import Callable, Mapping

from .rig import Load

WARM_UP_SECONDS = 1
ROUND_SECONDS = 2


def alternate(contenders: Mapping[str, Callable[[int], Load]], rounds: int) -> dict[str, Load]:
    """Each contender runs a load for so many seconds. Gives the median of each figure over the rounds."""
    names = list(contenders)
    for name in names:
        contenders[name](WARM_UP_SECONDS)
    loads: dict[str, list[Load]] = {name: [] for name in names}
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            loads[name].append(contenders[name](ROUND_SECONDS))
    return {
        name: Load(*(statistics.median(column) for column in zip(*map(dataclasses.astuple, measured))))
        for name, measured in loads.items()
    }
