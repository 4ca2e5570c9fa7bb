"""Holds the metrics, the alert rules and the Grafana dashboard against promtool and a real gateway."""

from __future__ import annotations

import json
import re
from pathlib import Path

import pytest
import yaml

from api_fixtures import scale
from async_fixtures import submit, wait_status
from guest_rig import simulated, write_policy
from harness import ROOT, Launcher, Up, eventually, mirror
from observe_fixtures import promtool, samples, scrape, total
from up_fixtures import wait_available

MONITORING = ROOT / "deploy" / "monitoring"
RULES = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"][0]["rules"]
PROMQL = {"and", "or", "group_left", "sum", "max", "min", "rate", "increase", "delta", "histogram_quantile"}


@pytest.fixture(scope="module")
def up(launch_shared: Launcher) -> Up:
    """A gateway that has been through everything that makes series."""
    stack = {"mirror": mirror(), "vault": simulated("cat")}
    up = launch_shared(stack, args=write_policy(launch_shared.folder, "vault"))
    assert scale(up, "mirror", 0).ok
    wait_available(up, "mirror", 0)
    assert up.call("mirror").ok and up.call("vault").ok
    wait_status(up, submit(up, "mirror"), state="succeeded")
    eventually(lambda: "qfaas_async_oldest_seconds" in scrape(up), "the queue's gauges")
    return up


def queries() -> list[str]:
    board = json.loads((MONITORING / "grafana.json").read_text())
    drawn = [target["expr"] for panel in board["panels"] for target in panel.get("targets", [])]
    filled = [query.replace("$__rate_interval", "1m").replace("$function", ".+") for query in drawn]
    return filled + [rule["expr"] for rule in RULES]


def test_promtool_objects_only_to_names_that_openfaas_chose(up: Up) -> None:
    checked = promtool("check", "metrics", text=scrape(up))
    faulted = {line.split()[0] for line in checked.stderr.splitlines()}
    assert checked.returncode == 3 and all(name.startswith("gateway_") for name in faulted), checked.stderr


def test_every_alert_fires_for_its_fault_alone() -> None:
    cases = MONITORING / "alerts.test.yml"
    tested = promtool("test", "rules", cases)
    assert tested.returncode == 0, tested.stdout + tested.stderr
    assert set(re.findall(r"alertname: (\w+)", cases.read_text())) == {rule["alert"] for rule in RULES}


def test_every_query_parses(tmp_path: Path) -> None:
    rules = [{"record": f"query{number}", "expr": query} for number, query in enumerate(queries())]
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    checked = promtool("check", "rules", tmp_path / "rules.yml")
    assert checked.returncode == 0, checked.stdout + checked.stderr


def test_queries_name_only_series_and_labels_that_a_gateway_serves(up: Up) -> None:
    served = samples(up)
    for query in queries():
        bare = re.sub(r"\{.*?\}|\[.*?\]|\b(by|ignoring) \(.*?\)", "", query)
        metrics = set(re.findall(r"[a-z]\w*", bare)) - PROMQL
        assert metrics and metrics <= {it.name for it in served}, query
        labels = [label for it in served if it.name in metrics for label in it.labels.items()]
        grouped = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))
        assert {*grouped, *re.findall(r'(\w+)[=!]~?=?"', query)} <= {name for name, _ in labels}, query
        assert set(re.findall(r'(\w+)!?="(.*?)"', query)) <= set(labels), query


def test_every_series_is_in_the_manual(up: Up) -> None:
    manual = "".join((ROOT / "docs" / page).read_text() for page in ("metrics.md", "traffic.md"))
    assert [name for name in re.findall(r"# TYPE (\w+)", scrape(up)) if f"`{name}`" not in manual] == []


def test_a_caller_can_make_up_no_label_value(up: Up) -> None:
    def labels() -> set[tuple[str, str]]:
        return {label for sample in samples(up) for label in sample.labels.items()}

    before, finished = labels(), total(up, "gateway_function_invocation_total")
    for status in 299, 404, 498, 599, 742, 999:
        claims = {"X-Length": "0", "X-Qfaas-Caller": f"f{status}", "X-Call-Id": str(status)}
        assert up.call(f"mirror/status/{status}", headers=claims).status_code == status
        up.call(f"nobody{status}")
    up.call("mirror", "BREW")
    eventually(lambda: total(up, "gateway_function_invocation_total") == finished + 7, "the calls to count")
    new = {label for label in labels() - before if label[0] != "transport"}
    assert new == {("code", code) for code in ("400", "404", "500", "501")}
