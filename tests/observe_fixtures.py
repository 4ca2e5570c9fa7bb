"""Reading a gateway's metrics and live view, and a function that makes the calls it is told to."""

from __future__ import annotations

import shutil
import subprocess
from pathlib import Path
from typing import Any

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from harness import DEADLINE, ROOT, Up, eventually, need

FORWARDER = {"lang": "python3-http", "handler": "./forwarder"}
FORWARDER_FILES = {
    "forwarder/handler.py": """
        import json
        import qfaas

        def handle(event, context):
            plan = json.loads(event.body or "[]")
            return {"body": str([qfaas.post(target, json=onward).status_code for target, onward in plan])}
    """
}
"""Its body is a list of `[target, body]`, which it calls in turn."""


def scrape(up: Up) -> str:
    response = up.session.get(f"http://{up.addresses['metrics']}/metrics", timeout=DEADLINE)
    assert response.headers["content-type"].startswith("text/plain; version=0.0.4")
    return response.text


def samples(up: Up) -> list[Sample]:
    # Without the types, the parser leaves the names of counters as they are written.
    text = "\n".join(line for line in scrape(up).splitlines() if not line.startswith("#"))
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def total(up: Up, metric: str, **labels: str) -> float:
    return sum(it.value for it in samples(up) if it.name == metric and labels.items() <= it.labels.items())


def live(up: Up, path: str = "", **query: object) -> Any:
    response = up.api("GET", f"/system/live{path}", params=query)
    assert response.ok, response.text
    return response.json()


def kept_call(up: Up, call_id: str) -> dict[str, Any]:
    """A call is filed just after its answer has left."""
    return dict(eventually(lambda: live(up, "/calls", callId=call_id, hops="true"), f"call {call_id}")[0])


def promtool(*arguments: str | Path, text: str | None = None) -> subprocess.CompletedProcess[str]:
    program = shutil.which(ROOT / ".venv" / "bin" / "promtool") or need("promtool")
    return subprocess.run([program, *arguments], input=text, capture_output=True, text=True, check=False)
