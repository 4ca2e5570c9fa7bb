"""`qfaas loadtest compare`: its rows, its delay line, and what it leaves behind."""

from __future__ import annotations

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pytest

from harness import QFAAS, eventually, need, processes_under, unavailable

COMPARE = [str(QFAAS), "loadtest", "compare"]
NO_RIGHTS = "needs rights that this user lacks"
# The functions' `python3` is then the one that has `requests`.
ENVIRONMENT = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def run(flags: str, *more: str | Path, under: tuple[str, ...] = ()) -> subprocess.CompletedProcess[str]:
    command = [*under, *COMPARE, *flags.split(), *map(str, more)]
    return subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=170)


def results(flags: str, *more: str | Path, under: tuple[str, ...] = ()) -> Any:
    done = run(f"--json {flags}", *more, under=under)
    if NO_RIGHTS in done.stderr:
        unavailable(done.stderr)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


@pytest.fixture
def temporary() -> Iterator[Path]:
    """Shorter than pytest's own folders, since Unix sockets are made below it."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder).resolve()


@pytest.mark.parametrize("functions", ["native", "python"])
def test_every_variant_is_measured_and_reported(functions: str, tmp_path: Path) -> None:
    page = tmp_path / "report.html"
    found = results(f"--rtt 0 --chain 3,1 --samples 3 --size 20KB --functions {functions} --report", page)
    assert sorted((row["transport"], row["connections"], row["chain"]) for row in found["rows"]) == [
        (transport, connections, chain)
        for transport in ("quic", "tcp", "tls")
        for connections in ("fresh", "warm")
        for chain in (1, 3)
    ]
    for row in found["rows"]:
        assert (row["rtt_ms"], row["samples"], row["errors"]) == (0, 3, 0), row
        assert 0 < row["p50_ms"] <= row["p99_ms"]
    assert (found["settings"]["functions"], found["settings"]["size_bytes"]) == (functions, 20_000)
    assert (found["machine"]["cores"] > 0, found["delay_lines"]) == (True, [])
    plots = [ElementTree.fromstring(svg) for svg in re.findall(r"<svg.*?</svg>", page.read_text(), re.DOTALL)]
    assert len(plots) == 3
    assert all(name in "".join(plot.itertext()) for plot in plots for name in ("quic", "tls", "tcp"))


def test_each_hop_takes_the_round_trips_of_its_transport() -> None:
    found = results("--rtt 40ms --chain 1,2 --samples 5")
    assert found["delay_lines"][0]["measured_rtt_ms"] > 39
    for row in found["rows"]:
        expected = {"quic": 1, "tcp": 2, "tls": 3}[row["transport"]] if row["connections"] == "fresh" else 1
        hops = 2 * row["chain"] - 1
        # A busy machine only adds time, so the fastest call shows the count.
        assert int(row["min_ms"] / hops / 39.5) == expected, row
        assert row["errors"] == 0, row


def test_a_new_replica_answers_in_one_round_trip() -> None:
    found = results("--experiment first-call --rtt 40ms --chain 1 --samples 5 --transport quic,tls")
    assert [(int(row["min_ms"] / 39.5), row["errors"]) for row in found["rows"]] == [(1, 0), (3, 0)]


def test_the_requests_baseline_crosses_the_line_over_https() -> None:
    flags = "--experiment libraries --functions python --rtt 20ms --chain 2 --samples 2 --transport quic,tls"
    quic, baseline = results(flags)["rows"]
    assert (quic["errors"], baseline["errors"]) == (0, 0)
    # Two warm hops to workers, and between them TCP, TLS and the request.
    assert baseline["min_ms"] > 5 * 19.5


def test_loss_strikes_single_packets_and_no_call() -> None:
    found = results("--rtt 0 --loss 2% --size 100KB --chain 1 --samples 5 -c 2 --connections warm")
    (line,) = found["delay_lines"]
    assert (line["offloads"], line["overflowed"]) == (False, 0)
    # Three transports, ten calls, both ways: no fewer packets of 1500 bytes could carry that.
    assert line["forwarded"] > 3 * 10 * 2 * 100_000 / 1500
    assert 0.005 < line["lost"] / line["forwarded"] < 0.04
    assert all(row["samples"] > 0 and "wrong-body" not in row["error_kinds"] for row in found["rows"])


def test_large_bodies_cross_the_line_whole() -> None:
    found = results("--rtt 0 --mtu 1500 --size 1MiB --chain 2 --samples 2")
    assert [row["errors"] for row in found["rows"]] == [0] * 6
    assert found["delay_lines"][0]["overflowed"] == 0


def without_rights(capabilities: str) -> tuple[str, ...]:
    if os.geteuid() != 0:
        pytest.skip("only root can give up just some of its rights")
    return (need("setpriv"), f"--bounding-set={capabilities}")


def test_a_user_namespace_stands_in_for_root() -> None:
    found = results("--rtt 20ms --chain 1 --samples 1 --connections warm", under=without_rights("-sys_admin"))
    assert all(row["min_ms"] > 19.5 for row in found["rows"])


def test_without_rights_the_sudo_line_is_printed_and_loopback_still_works() -> None:
    # Root without CAP_SETFCAP may not map itself into a user namespace either.
    powerless = without_rights("-all")
    done = run("--rtt 0,1ms --chain 1 --report", "/dev/null", under=powerless)
    assert (done.returncode, done.stdout) == (1, "")
    (line,) = (line for line in done.stderr.splitlines() if line.strip().startswith("sudo "))
    assert shlex.split(line)[-9:] == [*COMPARE, "--rtt", "0,1ms", "--chain", "1", "--report", "/dev/null"]
    table = run("--rtt 0 --chain 1 --samples 1", under=powerless)
    assert (table.returncode, "vs tls" in table.stdout) == (0, True), table.stderr


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill-9"])
def test_nothing_is_left_behind(ending: signal.Signals, temporary: Path) -> None:
    command = [*COMPARE, "--rtt", "1ms", "--chain", "2", "--samples", "2000"]
    environment = {**ENVIRONMENT, "TMPDIR": str(temporary)}
    process = subprocess.Popen(
        command,
        env=environment,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell starts a background job, which the tests may be, with SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        eventually(lambda: process.poll() or len(list(temporary.glob("*/*/ready.json"))) == 6, "six gateways")
        if process.poll():
            complaint = process.communicate()[1]
            assert NO_RIGHTS in complaint
            unavailable(complaint)
        assert len(processes_under(temporary)) >= 6 * 5
        # A terminal signals the whole group.
        (os.killpg if ending == signal.SIGINT else os.kill)(process.pid, ending)
        eventually(lambda: not processes_under(temporary), "every process to end")
        eventually(lambda: not any(temporary.iterdir()), "every file to go")
    finally:
        process.kill()
        process.communicate()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--rtt 1", "with its unit"),
        ("--chain 0", "--chain"),
        ("--loss 101%", "percentage"),
        ("--functions cobol", "native or python"),
        ("--report /no/such/folder/report.html", "cannot write --report"),
    ],
)
def test_bad_input_is_explained_before_any_measuring(flags: str, message: str) -> None:
    done = run(flags)
    assert (done.returncode > 0, done.stdout) == (True, "")
    assert message in done.stderr
