"""The benchmark's plumbing. Whether a target is met is never a test."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from bench import soak
from bench.crowd import Crowd
from bench.model import BenchError, Settings
from bench.rig import open_rig
from harness import BIN_DIR, QFAAS, ROOT


def bench(only: str, output: Path, bin_dir: Path = BIN_DIR, *flags: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "bench", "--quick", "--only", only, "--output", str(output), *flags]
    environment = {**os.environ, "QFAAS_BIN_DIR": str(bin_dir)}
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=170)


def stand_in(folder: Path, script: str) -> Path:
    """A `qfaas` that is a shell script."""
    (folder / "qfaas").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "qfaas").chmod(0o755)
    return folder


def test_a_row_runs_alone_and_is_judged_by_its_figures(tmp_path: Path) -> None:
    done = bench("handler", tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    memory, _, start = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert 0 < memory["figures"]["private"] < memory["figures"]["total"]
    assert memory["met"] == (memory["figures"]["total"] <= 6)
    times = start["figures"]["http"]
    assert 0 < times["ready"]["p50_ms"] <= times["first_answer"]["p50_ms"]


def test_a_failed_call_spoils_a_good_figure(tmp_path: Path) -> None:
    verdicts = []
    for p50, errors in [(6, 0), (7, 0), (6, 1)]:
        quic = {"transport": "quic", "p50_ms": p50, "errors": errors, "error_kinds": {}}
        rows = [quic, {**quic, "transport": "tls", "p50_ms": 10, "errors": 0}]
        done = bench("fresh-1", tmp_path, stand_in(tmp_path, f"echo '{json.dumps({'rows': rows})}'"))
        verdicts.append((done.returncode, "MISSED" in done.stdout))
    assert verdicts == [(0, False), (0, True), (0, True)]


def test_a_row_that_cannot_be_measured_fails_the_run_and_spares_the_others(tmp_path: Path) -> None:
    done = bench("fresh-1,loss", tmp_path, stand_in(tmp_path, "echo no rights >&2; exit 1"))
    assert (done.returncode, done.stdout.count("no rights")) == (1, 2)
    assert list(json.loads((tmp_path / "results.json").read_text())["failures"]) == ["fresh-1", "loss"]


def test_a_row_can_be_left_out(tmp_path: Path) -> None:
    bench("fresh-1,soak", tmp_path, stand_in(tmp_path, "exit 1"), "--skip", "soak")
    assert list(json.loads((tmp_path / "results.json").read_text())["failures"]) == ["fresh-1"]


def test_a_crowd_uses_each_connection_and_overlooks_no_failure(tmp_path: Path) -> None:
    with open_rig(Settings(QFAAS, tmp_path, quick=True)) as rig:
        gateway = rig.gateway(functions=2)
        with contextlib.closing(Crowd(gateway.address, ["f1", "f2"])) as crowd:
            crowd.grow_to(120)
            crowd.used.clear()
            crowd.call(120, rate=1000)
            assert len(crowd.used) == 120
            assert sum(it["invocationCount"] for it in gateway.api("GET", "functions")) == 240
            gateway.api("DELETE", "functions", {"functionName": "f2"})
            with pytest.raises(BenchError, match="404"):
                crowd.call(120, rate=1000)


@pytest.mark.parametrize(
    ("column", "each_round"),
    [("gateway_mib", 0.04), ("back_mib", 0.02), ("front_descriptors", 0.1), ("tickets", 0.1), ("names", 1)],
)
def test_the_soak_finds_a_slow_leak_and_forgives_a_spike(column: str, each_round: float) -> None:
    def missed(value) -> int:
        flat = {name: 20 for limits in soak.ALLOWED_GROWTH.values() for name in limits}
        samples = [{**flat, "seconds": 12 * n, "calls": n, column: value(n)} for n in range(100)]
        return sum(not finding.met for finding in soak.judge(samples, soak.WARM_UP_SHARE * soak.SECONDS))

    assert missed(lambda n: n * each_round) == 1
    assert missed(lambda n: min(n, 55) + 100 * (n > 95)) == 0


def test_an_unknown_row_lists_the_known_ones(tmp_path: Path) -> None:
    done = bench("speed", tmp_path)
    assert (done.returncode, "nginx-50" in done.stderr) == (2, True)
