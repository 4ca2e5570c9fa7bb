"""Pulls, the network beyond the machine, and what is left on it."""

from __future__ import annotations

import base64
import json
import signal
import socket
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import stock_images
from machine import PULLS, deploy, footprint, output_of, run, settings, settled

from harness import Launcher, eventually
from image_builder import Symlink, layer
from image_registry import Registry
from split_rig import Site

# bcrypt of "secret", at the lowest cost.
HTPASSWD = "puller:$2b$04$abcdefghijklmnopqrstuu2r9OfJnfCsdneAXAGHnS4UpFFP8WIrW\n"


@pytest.fixture
def peer_server() -> Iterator[int]:
    """Answers with its caller's address."""

    class Peer(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + self.client_address[0].encode())

    with HTTPServer(("127.0.0.1", 0), Peer) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture
def neighbour() -> Iterator[list[str]]:
    """Another machine, 192.0.2.2, with no route to the containers. Gives the prefix of its commands."""
    for command in (
        "netns add far",
        "link add near type veth peer name far netns far",
        "addr add 192.0.2.1/24 dev near",
        "link set near up",
        "-n far addr add 192.0.2.2/24 dev far",
        "-n far link set far up",
    ):
        output_of("ip", *command.split())
    yield ["ip", "netns", "exec", "far"]
    output_of("ip", "link", "del", "near")
    output_of("ip", "netns", "del", "far")


def test_sixteen_replicas_fetch_each_layer_once(launch: Launcher, registry: Registry) -> None:
    image = stock_images.shell(layer({"crowd": "16"}))
    up = launch(env=PULLS)
    deploy(up, "crowd", registry.push("crowd:1", image), labels={"com.openfaas.scale.min": "16"})
    assert up.functions()["crowd"]["availableReplicas"] == 16
    asked = registry.requests()
    blobs = Counter(it.rpartition("/")[2] for it in asked if it.startswith("GET /v2/crowd/blobs/"))
    assert blobs == Counter(list(image.blobs))
    assert up.stop() == 0
    assert run(launch(env=PULLS), "crowd", "cat /crowd") == "16"
    assert registry.requests() == asked


def test_a_pull_shows_in_the_status_and_so_does_its_failure(launch: Launcher, registry: Registry) -> None:
    up = launch(env=PULLS)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        up.deploy("waits", image=f"127.0.0.1:{silent.getsockname()[1]}/slow:1")
        eventually(lambda: "pulling 127.0.0.1" in up.functions()["waits"].get("problem", ""), "the pull")
        assert up.functions()["waits"]["condition"] == "starting"
        up.delete("waits")
    up.deploy("absent", image=f"{registry.address}/absent:1")
    response = up.call("absent")
    assert response.status_code == 503 and "absent:1" in response.text
    assert "absent:1" in settled(up, "absent")["problem"]


def test_a_pull_secret_logs_in_and_stays_outside(launch: Launcher, tmp_path: Path) -> None:
    (tmp_path / "htpasswd").write_text(HTPASSWD)
    auth = {"auth": {"htpasswd": {"realm": "tests", "path": str(tmp_path / "htpasswd")}}}
    with Registry(tmp_path / "registry", config=auth) as private:
        private.session.auth = ("puller", "secret")
        image = private.push("private:1", stock_images.shell())
        up = launch(env={**PULLS, "DOCKER_CONFIG": str(tmp_path)})
        up.deploy("refused", image=image)
        assert settled(up, "refused")["condition"] == "failing"
        login = {"auths": {private.address: {"auth": base64.b64encode(b"puller:secret").decode()}}}
        for name, value in {"login": json.dumps(login), "key": "k"}.items():
            up.api("POST", "/system/secrets", json={"name": name, "value": value}).raise_for_status()
        deploy(up, "private", image, secrets=["login", "key"])
        up.api(
            "PUT", "/system/secrets", json={"name": "login", "value": json.dumps(login)}
        ).raise_for_status()
        assert run(up, "private", "ls /var/openfaas/secrets") == "key"


def test_functions_reach_other_machines_and_chosen_local_ports(
    launch: Launcher, shell: str, neighbour: list[str], peer_server: int, tmp_path: Path
) -> None:
    up = launch(env=PULLS, args=["--container-subnet=172.29.0.0/24", f"--container-local-port={peer_server}"])
    deploy(up, "sh", shell)
    assert run(up, "sh", "getent ahostsv4 $HOSTNAME").startswith("172.29.0.")
    assert run(up, "sh", f"curl -sS host.qfaas.internal:{peer_server}") == "127.0.0.1"
    with Registry(tmp_path / "far", "192.0.2.2:5000", prefix=neighbour):
        assert run(up, "sh", "curl -sS 192.0.2.2:5000/v2/") == "{}"


def test_names_are_asked_of_the_machines_own_resolver(launch: Launcher, shell: str, tmp_path: Path) -> None:
    (tmp_path / "resolv.conf").write_text("nameserver 127.0.0.53\n")
    output_of("mount", "--bind", str(tmp_path / "resolv.conf"), "/etc/resolv.conf")
    try:
        deploy(up := launch(env=PULLS), "sh", shell)
    finally:
        output_of("umount", "/etc/resolv.conf")
    with closing(socket.socket(type=socket.SOCK_DGRAM)) as resolver:
        resolver.bind(("127.0.0.53", 53))
        resolver.settimeout(60)

        def answer() -> None:
            query, asker = resolver.recvfrom(512)
            question = query[12 : query.index(b"\0", 12) + 5]
            record = bytes.fromhex("c00c 0001 0001 0000003c 0004 c0000207")
            resolver.sendto(query[:2] + bytes.fromhex("8180 0001 0001 0000 0000") + question + record, asker)

        threading.Thread(target=answer).start()
        assert run(up, "sh", "getent ahostsv4 db.example").split()[0] == "192.0.2.7"


def test_a_gateway_on_another_machine_reaches_the_handler(
    site: Site, shell: str, neighbour: list[str]
) -> None:
    provider = site.provider({"sh": {"image": shell}}, **PULLS, QFAAS_WORKER_HOST="192.0.2.1")
    secrets = str(provider.data_dir / "gateway")
    gateway = site.gateway(provider.addresses["http"], secret_mount_path=secrets)
    assert run(gateway, "sh", "curl -sS gateway:8080/function/sh -d 'echo inner'") == "inner"
    rules = [line.split() for line in output_of("nft", "list", "ruleset").splitlines() if "192.0.2.1" in line]
    worker = run(gateway, "sh", "getent ahostsv4 $HOSTNAME").split()[0]
    port = next(rule[rule.index("dport") + 1] for rule in rules if rule[-1] == f"{worker}:8444")
    output_of(*neighbour, "bash", "-c", f": </dev/tcp/192.0.2.1/{port}")


def test_rules_come_back_after_a_flush(launch: Launcher, shell: str) -> None:
    deploy(up := launch(env=PULLS), "sh", shell)
    output_of("nft", "flush", "ruleset")
    up.wait_output("which is back now")
    assert run(up, "sh", "curl -sS gateway:8080/function/sh -d 'echo again'") == "again"


def test_nothing_is_left_after_a_stop_or_a_kill(launch: Launcher, shell: str, runtime: str) -> None:
    before = footprint()
    deploy(up := launch(env=settings(runtime)), "sh", shell)
    assert {it.split()[0] for it in footprint() - before} == {"link", "table", "cgroup", "process"}
    with up.call("sh", "POST", data="echo begun; sleep 1; echo done", stream=True) as call:
        up.process.terminate()
        assert call.text == "begun\ndone\n"
    assert up.wait_exit() == 0 and footprint() == before

    up = launch(env=settings(runtime))
    assert run(up, "sh", "echo back") == "back"
    up.stop(signal.SIGKILL)
    eventually(
        lambda: {it.split()[0] for it in footprint() - before} <= {"table", "cgroup"}, "the workers' end"
    )
    up = launch({"plain": {"fprocess": "cat"}}, env=settings(runtime))
    up.delete("sh")
    assert up.stop() == 0 and footprint() == before
    assert not list((up.data_dir / "containers").iterdir())


def test_two_providers_share_a_machine(launch: Launcher, shell: str, tmp_path: Path) -> None:
    first, second = (launch(env={**PULLS, "QFAAS_DATA_DIR": str(tmp_path / name)}) for name in "ab")
    for up, name in ((first, "a"), (second, "b")):
        deploy(up, "sh", shell, envVars={"FROM": name})
    theirs = run(second, "sh", "getent ahostsv4 $HOSTNAME").split()[0]
    assert run(first, "sh", f"(: </dev/tcp/{theirs}/8444) 2>/dev/null || echo closed") == "closed"
    first.stop(signal.SIGKILL)
    assert launch(env={**PULLS, "QFAAS_DATA_DIR": str(tmp_path / "a")}).stop() == 0
    assert run(second, "sh", "curl -sS gateway:8080/function/sh -d 'echo $FROM'") == "b"


def test_what_cannot_run_says_why(launch: Launcher, shell: str, registry: Registry) -> None:
    stranger = registry.push("stranger:1", stock_images.shell(user="nobody"))
    functions = {
        "stranger": {"image": stranger},
        "squatter": {
            "image": registry.push("squatter:1", stock_images.shell(layer({".qfaas": Symlink("x")})))
        },
        "unitless": {"image": shell, "limits": {"memory": "128"}},
        "guarded": {"image": shell, "labels": {"com.qfaas.isolation": "gvisor"}},
        "secret": {"image": shell, "labels": {"com.qfaas.confidential": "true"}},
    }
    up = launch(functions, env=PULLS, args=["--gvisor-runtime=/no/runsc"])
    for name, text in {
        "stranger": "/etc/passwd",
        "squatter": "its image has /.qfaas",
        "unitless": "write a unit",
        "guarded": "--gvisor-runtime",
        "secret": "in a guest",
    }.items():
        assert text in up.functions()[name]["problem"]


def test_a_subnet_that_the_machine_uses_is_refused(
    launch: Launcher, shell: str, neighbour: list[str]
) -> None:
    up = launch({"sh": {"image": shell}}, env=PULLS, args=["--container-subnet=192.0.2.0/24"])
    assert "near has 192.0.2.1, in 192.0.2.0/24: change --container-subnet" in up.functions()["sh"]["problem"]
