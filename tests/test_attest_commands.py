"""`qfaas attest inspect`, `draft` and `verify`, on reports that real chips have signed."""

from __future__ import annotations

import base64
import json
import subprocess
from pathlib import Path
from typing import Any

import pytest

from guest_rig import RECORDED, attest
from harness import DEADLINE, QFAAS, unavailable

NAMES = [
    *("genoa-v3", "genoa-v3-coco", "genoa-v3-tsm", "genoa-v5", "turin-v5"),
    *("milan-v2", "milan-v2-coco-old", "milan-v2-debug", "milan-v3", "milan-v3-vlek", "milan-v5"),
]


@pytest.fixture(scope="module")
def expected() -> dict[str, dict[str, Any]]:
    if not RECORDED.is_dir():
        unavailable(f"the genuine reports are not in {RECORDED}")
    return json.loads((RECORDED / "expected.json").read_text())


def saved(name: str, report: Path | None = None, cert: Path | None = None, at: str = "") -> list[str | Path]:
    is_vlek = name.endswith("vlek")
    cert = cert or RECORDED / name / ("vlek.der" if is_vlek else "vcek.der")
    at = at or ("2025-06-01" if is_vlek else "2026-06-01")
    return ["--report", report or RECORDED / name / "report.bin", "--cert", cert, "--at", at]


def draft(folder: Path, name: str, allow: str = "no-revocation-list") -> Path:
    drafted = attest("draft", *saved(name), "--function=vault", f"--allow={allow}")
    assert drafted.returncode == 0, drafted.stderr
    (folder / "policy.toml").write_text(drafted.stdout)
    return folder / "policy.toml"


def failures(policy: Path, name: str, *more: str) -> dict[str, dict[str, str]]:
    verified = attest("verify", "--policy", policy, *saved(name), "--json", *more)
    verdict = json.loads(verified.stdout)
    assert (verified.returncode == 0) == verdict["accepted"] == (not verdict["failures"])
    return {failure["check"]: failure for failure in verdict["failures"]}


@pytest.mark.parametrize("name", NAMES)
def test_inspect_agrees_with_the_recorded_fields(expected: dict[str, Any], name: str, tmp_path: Path) -> None:
    assert sorted(expected) == sorted(NAMES)
    fields = dict(expected[name])
    cert = RECORDED / fields.pop("files")["leaf"]
    inspected = attest("inspect", *saved(name, cert=cert), "--json")
    assert inspected.returncode == 0, inspected.stderr
    assert fields.items() <= json.loads(inspected.stdout).items()

    changed = bytearray((RECORDED / name / "report.bin").read_bytes())
    changed[0x90] ^= 1
    (tmp_path / "changed").write_bytes(changed)
    refused = attest("inspect", *saved(name, tmp_path / "changed", cert))
    assert refused.returncode == 1 and "No AMD root vouches" in refused.stderr


def test_a_policy_or_a_verdict_that_cannot_be_written_is_an_error(expected: object, tmp_path: Path) -> None:
    verify = "verify", "--policy", draft(tmp_path, "genoa-v3"), "--ignore-report-data"
    for words in ("inspect",), ("draft", "--function=vault"), verify:
        with open("/dev/full", "wb") as full:
            line = [QFAAS, "attest", *words, *saved("genoa-v3")]
            done = subprocess.run(line, stdout=full, stderr=subprocess.PIPE, timeout=DEADLINE)
        assert done.returncode == 1 and b"cannot write the output" in done.stderr, words


def test_a_no_break_space_in_a_policy_is_named(expected: object, tmp_path: Path) -> None:
    policy = draft(tmp_path, "genoa-v3")
    policy.write_text(policy.read_text().replace("version = 1", "version =\u00a01"), encoding="utf-8")
    refused = attest("verify", "--policy", policy, *saved("genoa-v3"))
    assert "policy.toml:3: replace the no-break spaces" in refused.stderr


def test_inspect_reads_each_form_of_evidence(expected: dict[str, Any], tmp_path: Path) -> None:
    raw = (RECORDED / "genoa-v3/report.bin").read_bytes()
    (tmp_path / "hex").write_text(raw.hex() + "\r\n")
    (tmp_path / "base64").write_bytes(base64.encodebytes(raw))
    for name, files in [
        ("genoa-v3", {"report": tmp_path / "hex"}),
        ("genoa-v3", {"report": tmp_path / "base64"}),
        ("genoa-v3-coco", {"report": RECORDED / "genoa-v3-coco/evidence.json"}),
        ("milan-v2-coco-old", {"report": RECORDED / "milan-v2-coco-old/evidence.json"}),
        ("genoa-v3-tsm", {"cert": RECORDED / "genoa-v3-tsm/auxblob.bin"}),
    ]:
        inspected = attest("inspect", *saved(name, **files), "--json")
        assert inspected.returncode == 0, inspected.stderr
        assert json.loads(inspected.stdout)["report_sha256"] == expected[name]["report_sha256"]


@pytest.mark.usefixtures("expected")
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"at": "2040-01-01"}, "No AMD root vouches"),
        ({"at": "tomorrow"}, "such as 2026-06-01"),
        ({"cert": RECORDED / "turin-other-chip/vcek.der"}, "No AMD root vouches"),
        ({"cert": RECORDED / "expected.json"}, "cannot use --cert"),
        ({"report": RECORDED / "turin-v5/vcek.der"}, "cannot use --report"),
        ({"report": RECORDED / "absent"}, "cannot read --report"),
    ],
)
def test_inspect_fails_with_the_cause(change: dict[str, Any], cause: str) -> None:
    inspected = attest("inspect", *saved("turin-v5", **change))
    assert inspected.returncode in (1, 2) and cause in inspected.stderr


@pytest.mark.parametrize("name", ["genoa-v3", "turin-v5"])
def test_a_draft_accepts_its_own_report(expected: dict[str, Any], name: str, tmp_path: Path) -> None:
    policy = draft(tmp_path, name)
    assert not failures(policy, name, "--ignore-report-data")
    assert list(failures(policy, name)) == ["report_data"]
    assert list(failures(policy, name, "--report-data", expected[name]["report_data"])) == ["report_data"]


@pytest.mark.usefixtures("expected")
def test_a_draft_accepts_no_weakness_unasked(tmp_path: Path) -> None:
    found = failures(draft(tmp_path, "milan-v3", allow="vlek"), "milan-v3", "--ignore-report-data")
    assert sorted(found) == ["product", "revocation_list"]
    assert not failures(
        draft(tmp_path, "milan-v3", "milan,no-revocation-list"), "milan-v3", "--ignore-report-data"
    )


def test_verify_lists_every_failed_check_with_both_values(expected: dict[str, Any], tmp_path: Path) -> None:
    policy, listed, other = draft(tmp_path, "genoa-v3"), expected["genoa-v3"], expected["genoa-v3-coco"]
    found = failures(policy, "genoa-v3-coco", "--report-data", other["report_data"])
    tcbs = [f"{kind}_tcb" for kind in ("current", "reported", "committed", "launch")]
    assert sorted(found) == sorted(["measurement", "host_data", "chip_id", *tcbs])
    for check in ("measurement", "host_data"):
        assert (found[check]["expected"], found[check]["found"]) == (listed[check], other[check])
    shown = attest("verify", "--policy", policy, *saved("milan-v2-debug"), "--ignore-report-data")
    assert "\ndebug\n  expected  a guest that its host cannot debug" in shown.stdout
