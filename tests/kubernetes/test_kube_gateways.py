"""Two gateways that share only the cluster: scaling, outages, renewals, and the loss of one."""

from __future__ import annotations

import contextlib
import json
import re
import socket
from collections.abc import Callable, Iterator

import pytest

from cluster import FUNCTIONS, PATIENCE, Cluster, resource, until
from function_images import Images
from harness import DEADLINE
from load import Load
from release import Client, Release

CHAINED = "wget -qO- --post-data 'echo inner' $QFAAS_GATEWAY_URL/function/relay"
SCRIPTS = {"envProcess": "sh", "envVars": {"exec_timeout": "5m"}}


@pytest.fixture(scope="module")
def relay(cluster: Cluster, gateway: Release, images: Images) -> Iterator[dict]:
    """The pod of a function that runs the script that it is sent."""
    gateway.deploy("relay", image=images.shell(), **SCRIPTS).raise_for_status()
    try:
        gateway.wait_ready("relay")
        yield cluster.ready_pods(FUNCTIONS, "faas_function=relay")[0]
    finally:
        gateway.delete("relay")


def chaining(through: Client) -> Load:
    return Load(lambda session: session.post(f"{through.url}/function/relay", CHAINED, timeout=PATIENCE), 2)


def by_age(cluster: Cluster, gateway: Release) -> list[Client]:
    """The first one leads."""
    leases = cluster.items("leases", gateway.namespace)
    born = {lease["spec"]["holderIdentity"]: lease["metadata"]["creationTimestamp"] for lease in leases}
    return sorted(gateway.each(), key=lambda each: (born[each.pod], each.pod))


def test_gateways_scale_on_their_combined_load_and_either_wakes_the_function(
    cluster: Cluster, gateway: Release, images: Images, deploy: Callable[..., None]
) -> None:
    def replicas() -> int:
        return gateway.functions()["elastic"].get("replicas", 0)

    scale = {"type": "capacity", "target": "3", "target-proportion": "1", "max": "4", "down.window": "1s"}
    scale |= {"zero": "true", "zero-duration": "8s"}
    labels = {f"com.openfaas.scale.{key}": value for key, value in scale.items()}
    deploy("elastic", wait=False, image=images.shell(), labels=labels, **SCRIPTS)
    leader, follower = by_age(cluster, gateway)
    until(lambda: "elastic" in leader.functions() and "elastic" in follower.functions(), "both to know it")

    # Two open calls on each gateway are below the target, and four are above it.
    with contextlib.ExitStack() as calls:
        for each in (leader, follower) * 2:
            host, port = each.addresses["http"].split(":")
            connection = calls.enter_context(socket.create_connection((host, int(port)), DEADLINE))
            connection.sendall(
                b"POST /function/elastic HTTP/1.1\r\nHost: g\r\nContent-Length: 9\r\n\r\nsleep 299"
            )
        for each in (leader, follower):
            until(lambda it=each: it.functions()["elastic"]["scaling"]["load"] == 4, "the combined load")
        gateway.wait_ready("elastic", 2)
    until(lambda: replicas() == 0, "it to be idle")
    decisions = [line for line in gateway.logs().splitlines() if "elastic" in line and "is scaled to" in line]
    assert all(leader.pod in line for line in decisions)
    assert [re.findall(r"scaled to (\d+)", line)[0] for line in decisions][-3:] == ["2", "1", "0"]

    until(lambda: follower.functions()["elastic"]["condition"] == "idle", "the other gateway to see that")
    assert follower.call("elastic", "POST", data="echo awake", timeout=PATIENCE).text == "awake\n"
    count = cluster.get("deployment", "elastic")["metadata"]["annotations"]["com.qfaas.count"]
    assert json.loads(count) == {"replicas": 1, "by": "call"}


def test_calls_go_by_tls_both_ways_where_udp_is_blocked(
    cluster: Cluster, gateway: Release, images: Images, deploy: Callable[..., None]
) -> None:
    rule = "type filter hook forward priority 0; udp dport 8444 drop;"
    cluster.run("nft", "--file=-", stdin=f"table ip no_udp {{\n chain forward {{ {rule} }}\n}}\n")
    try:
        deploy("walled", image=images.shell(), **SCRIPTS)
        answer = gateway.call("walled", "POST", data=CHAINED.replace("relay", "walled"))
        assert (answer.text, answer.headers["X-Qfaas-Transport"]) == ("inner\n", "tls")
    finally:
        cluster.run("nft", "delete", "table", "ip", "no_udp")


def test_an_address_that_another_function_has_taken_over_gets_no_call(
    cluster: Cluster, gateway: Release, images: Images, relay: dict, deploy: Callable[..., None]
) -> None:
    """The gateways' news is out of date: a pod on a node that has vanished is ready at relay's address."""
    deploy("departed", wait=False, image=images.shell(), constraints=["node=vanished"], **SCRIPTS)
    template = cluster.get("deployment", "departed")["spec"]["template"]
    spec = {**template["spec"], "nodeName": "vanished"}
    cluster.apply(resource("Pod", "departed", FUNCTIONS, metadata=template["metadata"], spec=spec))
    try:
        status = {key: relay["status"][key] for key in ("phase", "podIP", "podIPs", "conditions")}
        handler = {"name": "qfaas-handler", "image": "any", "imageID": "", "restartCount": 0, "ready": True}
        status["containerStatuses"] = [{**handler, "state": {"running": {}}}]
        patch = ["--subresource=status", "--type=merge", "--patch", json.dumps({"status": status})]
        cluster.kubectl("patch", "pod", "departed", "--namespace", FUNCTIONS, *patch)
        gateway.wait_ready("departed")
        for each in gateway.each():
            answer = each.call("departed", "POST", data="touch /tmp/misled", timeout=PATIENCE)
            assert answer.status_code == 502, answer.text
        assert "misled" not in gateway.call("relay", "POST", data="ls /tmp").text
    finally:
        cluster.kubectl(
            "delete", "pod", "departed", "--namespace", FUNCTIONS, "--force", "--ignore-not-found"
        )


def test_calls_flow_while_the_api_server_is_down_and_watches_resume(
    cluster: Cluster, gateway: Release, images: Images, relay: dict, deploy: Callable[..., None]
) -> None:
    gateways = gateway.each()
    with chaining(gateway) as load:
        with cluster.api_server_down():
            assert {answer.text for answer in load.wait_for(20)} == {"inner\n"}
            for each in gateways:
                assert each.session.get(f"{each.url}/healthz", timeout=DEADLINE).ok
                assert each.functions()["relay"]["condition"] == "ready"
            refusal = gateway.deploy("meanwhile", image=images.shell())
            assert (refusal.status_code, "API server" in refusal.text) == (503, True)
        until(lambda: gateway.api("GET", "/system/secrets").ok, "the gateways' rights to be known again")
        deploy("afterwards", image=images.shell())
    for each in gateways:
        assert each.call("afterwards", "POST", data="seen").text == "seen"


def test_a_drained_node_takes_one_gateway_at_a_time(cluster: Cluster, gateway: Release) -> None:
    def budget() -> dict:
        return cluster.get("poddisruptionbudget", "qfaas-gateway", gateway.namespace)["status"]

    until(lambda: (budget()["expectedPods"], budget()["disruptionsAllowed"]) == (2, 1), "the budget")


def test_a_killed_gateway_loses_no_async_call_and_its_workers_move(
    cluster: Cluster, gateway: Release, relay: dict
) -> None:
    def chained_calls(each: Client) -> int:
        edges = each.api("GET", "/system/live").json()["edges"]
        return sum(edge["calls"] for edge in edges if edge["from"] == f"relay.{FUNCTIONS}")

    def sh(through: Client, script: str) -> str:
        return through.call("relay", "POST", data=script, timeout=PATIENCE).text

    gateway.wait_queue()
    gateways = gateway.each()
    before = [chained_calls(each) for each in gateways]
    assert sh(gateway, f"{CHAINED}; {CHAINED}") == "inner\n" * 2
    gains = {each.pod: chained_calls(each) - count for each, count in zip(gateways, before, strict=True)}
    survivor, victim = sorted(gateways, key=lambda each: gains[each.pod])

    script = "touch /tmp/begun; until [ -e /tmp/go ]; do sleep 0.5; done"
    queued = [
        victim.session.post(f"{victim.url}/async-function/relay", script, timeout=DEADLINE) for _ in range(6)
    ]
    assert {answer.status_code for answer in queued} == {202}
    until(lambda: "begun" in sh(survivor, "ls /tmp"), "a call to run")
    cluster.kill_container(gateway.namespace, victim.pod, "gateway")

    assert sh(survivor, f"touch /tmp/go; {CHAINED}") == "inner\n"
    for answer in queued:
        path = f"/system/async/calls/{answer.headers['X-Qfaas-Async-Id']}"
        until(lambda it=path: survivor.api("GET", it).json()["state"] == "succeeded", "every call to succeed")
    gateway.wait_gateways()
