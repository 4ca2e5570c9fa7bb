"""Runs `qfaas doctor`, and reads its report."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness import DEADLINE, QFAAS, Up, need


def environment(**variables: str) -> dict[str, str]:
    """Without the settings, and the default data folder, of whoever runs the tests."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("QFAAS_")}
    return {**kept, "XDG_STATE_HOME": "/nonexistent", **variables}


def preloading(source: str, folder: Path) -> dict[str, str]:
    library = folder / f"{source}.so"
    flags = ["-Wall", "-Werror", "-shared", "-fPIC"]
    subprocess.run([need("cc"), *flags, Path(__file__).with_name(source), "-o", library, "-ldl"], check=True)
    return {"LD_PRELOAD": str(library)}


class Doctor:
    def __init__(self, *args: object, command: Sequence[object] = (QFAAS,), **variables: str) -> None:
        line = [str(word) for word in (*command, "doctor", "--json", *args)]
        done = subprocess.run(line, env=environment(**variables), capture_output=True, timeout=2 * DEADLINE)
        print(done.stdout.decode(), done.stderr.decode())
        self.code = done.returncode
        self.findings: list[dict[str, Any]] = json.loads(done.stdout)["findings"]
        assert all(finding["fix"] for finding in self.findings if finding["status"] in ("warning", "failure"))

    @classmethod
    def of(cls, up: Up, *args: object, **variables: str) -> Doctor:
        return cls("--data-dir", up.data_dir, *args, **variables)

    @property
    def checks(self) -> set[str]:
        return {finding["check"] for finding in self.findings}

    def says(self, check: str, status: str, *texts: str) -> bool:
        """The texts are in the summary or the fix."""
        same = [one for one in self.findings if (one["check"], one["status"]) == (check, status)]
        return any(all(text in f"{one['summary']} {one['fix']}" for text in texts) for one in same)
