"""Whether memory, descriptors and tickets stay flat under steady load, while workers come and go."""

from __future__ import annotations

import csv
import re
import time
from collections.abc import Iterator

from .churn import LONG_LIVED, Churn
from .flatness import FEWEST_SAMPLES, Trend
from .model import BenchError, Finding, Settings
from .processes import cpu_seconds, descriptors, resident_mib
from .rig import open_rig

SECONDS = 1200
WARM_UP_SHARE = 0.55
"""Eleven minutes. The replay guard remembers a worker for ten, and looks for old ones once a minute."""
SETTLING_SECONDS = 4.5
"""The gateway keeps a connection to a receiver of callbacks for 4 s."""

Sample = dict[str, float]

ALLOWED_GROWTH: dict[str, dict[str, float]] = {
    "Private memory in MiB": {"gateway_mib": 1.0, **{f"{name}_mib": 0.5 for name in LONG_LIVED}},
    "Descriptors": {f"{name}_descriptors": 2 for name in ("gateway", *LONG_LIVED)},
    "Tickets, QUIC connections and functions in the metrics": {"tickets": 2, "connections": 4, "names": 0},
}


def sample(churn: Churn) -> Sample:
    found: Sample = {}
    for name, pid in {"gateway": churn.gateway.pid, **churn.long_lived}.items():
        found[f"{name}_mib"] = round(resident_mib(pid)["private"], 3)
        found[f"{name}_descriptors"] = descriptors(pid)
    metrics = churn.gateway.metrics()
    if "qfaas_session_tickets" not in metrics:
        raise BenchError("the gateway's metrics lack qfaas_session_tickets")
    return {
        **found,
        "tickets": metrics["qfaas_session_tickets"],
        "connections": sum(metrics[it] for it in metrics if it.startswith("qfaas_quic_connections")),
        "names": len(set(re.findall(r'function_name="(.*?)"', " ".join(metrics)))),
        "calls": churn.calls,
        "gateway_cpu_seconds": round(cpu_seconds([churn.gateway.pid]), 2),
    }


def after(seconds: float, samples: list[Sample]) -> list[Sample]:
    return [it for it in samples if it["seconds"] >= seconds]


def judge(samples: list[Sample], warm_up: float) -> Iterator[Finding]:
    warm = after(warm_up, samples)
    last = samples[-1]
    soak = f"{len(samples)} rounds of churn and {last['calls']:,} chained calls in {last['seconds']:.0f} s"
    for what, limits in ALLOWED_GROWTH.items():
        trends = {column: Trend.of([it[column] for it in warm], limit) for column, limit in limits.items()}
        named = {column.partition("_")[0]: trend for column, trend in trends.items()}
        yield Finding(
            f"{what}, early and late after a warm-up of {warm_up:.0f} s; {soak}",
            ", ".join(f"{name} {it.early:.4g} to {it.late:.4g}" for name, it in named.items()),
            "at most " + ", ".join(f"{it.allowed:g}" for it in trends.values()) + " more",
            all(it.is_flat for it in trends.values()),
            dict(trends),
        )


def flatness(settings: Settings) -> Iterator[Finding]:
    seconds = settings.repeats(SECONDS)
    warm_up = WARM_UP_SHARE * seconds
    samples: list[Sample] = []
    with open_rig(settings) as rig, (settings.output / "soak.csv").open("w", buffering=1) as file:
        churn, table, start = Churn(rig), csv.writer(file), time.monotonic()
        # On a busy machine, a quick soak may need longer for its few rounds.
        while time.monotonic() < start + seconds or len(after(warm_up, samples)) < FEWEST_SAMPLES:
            churn.round(len(samples))
            time.sleep(SETTLING_SECONDS)
            samples.append({"seconds": round(time.monotonic() - start), **sample(churn)})
            if len(samples) == 1:
                table.writerow(samples[0])
            table.writerow(samples[-1].values())
    yield from judge(samples, warm_up)
