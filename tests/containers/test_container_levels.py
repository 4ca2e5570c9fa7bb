"""What a function gets, and what it is kept from, under each runtime."""

from __future__ import annotations

import re
import socket
from pathlib import Path

import pytest
import stock_images
from machine import deploy, run

from api_fixtures import logs
from harness import Up, eventually
from image_builder import Image, layer
from image_registry import Registry
from split_rig import series

PYTHON_STEP = """
import mine, qfaas
def handle(text):
    return qfaas.post("node", data=f"{text} {mine.NAME}").text
"""
NODE_STEP = """
module.exports = async (text) => {
  const { fetch } = await import("qfaas");
  require("qfaas");
  return (await fetch("server", { method: "POST", body: `${text} ${require("mine")}` })).text();
};
"""
LAST_STEP = """
import os, urllib.request
def handle(text):
    script = f"echo -n {text} {os.environ['mode']} $Http_X_Qfaas_Caller".encode()
    return urllib.request.urlopen("http://gateway:8080/function/sh", script).read().decode()
"""
MEMORY_CALLS = """
import ctypes, errno, os
libc = ctypes.CDLL(None, use_errno=True)
# A byte to read into, and one at an address that no process has.
room = ctypes.create_string_buffer(1)
near, far = ((ctypes.c_size_t * 2)(at, 1) for at in (ctypes.addressof(room), 8))
one, none = ctypes.c_ulong(1), ctypes.c_ulong(0)
PTRACE_SEIZE = 0x4206
for call in (
    lambda: libc.process_vm_readv(1, near, one, far, one, none),
    lambda: libc.process_vm_writev(1, near, one, far, one, none),
    lambda: libc.ptrace(PTRACE_SEIZE, 1, None, None),
):
    print(errno.errorcode[ctypes.get_errno()] if call() < 0 else "done")
"""


def address(up: Up, name: str) -> str:
    return run(up, name, "getent ahostsv4 $HOSTNAME").split()[0]


def test_the_first_call_travels_in_0rtt(up: Up, shell: str, runtime: str) -> None:
    deploy(up, "fresh", shell)
    response = up.call("fresh", "POST", data="echo hello")
    assert (response.text, response.headers["X-Qfaas-Transport"]) == ("hello\n", "quic-0rtt")
    assert up.functions()["fresh"]["isolation"] == ("gvisor" if runtime == "runsc" else "container")
    assert (run(up, "fresh", "cat /proc/version") != Path("/proc/version").read_text().strip()) == (
        runtime == "runsc"
    )


def test_it_runs_as_the_image_says(up: Up) -> None:
    assert run(up, "sh", "id -u; id -G; pwd; echo $HOME $FROM $KEPT $QFAAS_DOOR").splitlines() == [
        "1200",
        "1200 33",
        "/home/app",
        "/home/app deployment image",
    ]


def test_the_longest_name_fits_the_host_name(up: Up, shell: str) -> None:
    deploy(up, name := "n" * 63, shell)
    assert run(up, name, "cat /etc/hostname") == name
    up.delete(name)


def test_python_node_and_an_images_own_server_make_a_chain(up: Up, registry: Registry) -> None:
    deploy(up, "python", registry.push("python:1", stock_images.python(PYTHON_STEP)))
    deploy(up, "node", registry.push("node:1", stock_images.node(NODE_STEP)))
    deploy(up, "server", registry.push("server:1", stock_images.own_server(LAST_STEP)))
    assert up.call("python", "POST", data="go").text == "go python node production server.openfaas-fn"


@pytest.mark.parametrize("host", ["gateway", "gateway.openfaas", "gateway.openfaas.svc.cluster.local"])
def test_the_gateways_usual_names_lead_to_it(up: Up, host: str) -> None:
    call = f"curl -sS http://{host}:8080/function/sh -d 'echo $Http_X_Qfaas_Caller'"
    assert run(up, "sh", call) == "sh.openfaas-fn"


def test_a_script_may_start_the_watchdog(up: Up, registry: Registry) -> None:
    script = layer({"start": '#!/bin/sh\nexport FROM=script\nexec "$@"\n'})
    deploy(up, "wrapped", registry.push("wrapped:1", stock_images.shell(script, entrypoint=["/start"])))
    call = "curl -sS gateway:8080/function/wrapped -d 'echo $FROM $Http_X_Qfaas_Caller'"
    assert run(up, "sh", call) == "script sh.openfaas-fn"
    assert up.call("wrapped", "POST", data="exit 3").headers["X-Qfaas-Error"] == "function-failed"


def test_a_classic_watchdog_is_replaced_by_its_like(up: Up, registry: Registry) -> None:
    layers = [stock_images.base(), stock_images.watchdog("\x7fELF Forking fprocess.")]
    image = Image(layers, cmd=["/bin/sh", "-c", "fwatchdog"], env={"fprocess": "bash"})
    deploy(up, "classic", registry.push("classic:1", image))
    response = up.call("classic", "POST", data="echo from stderr >&2")
    assert (response.status_code, response.text) == (200, "from stderr\n")


def test_changes_stay_in_their_worker_and_a_root_may_be_read_only(up: Up, shell: str) -> None:
    assert run(up, "sh", "touch mine; echo *") == "mine"
    deploy(up, "frozen", shell, readOnlyRootFilesystem=True)
    assert run(up, "frozen", "touch /tmp/a; echo * /tmp/*") == "* /tmp/a"
    assert "Read-only file system" in run(up, "frozen", "touch mine")


def test_secrets_change_in_place(up: Up, shell: str) -> None:
    up.api("POST", "/system/secrets", json={"name": "key", "value": "one"}).raise_for_status()
    deploy(up, "keeper", shell, secrets=["key"])
    assert run(up, "keeper", "cat /var/openfaas/secrets/key") == "one"
    up.api("PUT", "/system/secrets", json={"name": "key", "value": "two"}).raise_for_status()
    assert run(up, "keeper", "cat $QFAAS_SECRETS_DIR/key") == "two"
    assert run(up, "sh", "cd /var/openfaas/secrets && echo *") == "*"


def test_logs_and_usage_are_reported(up: Up) -> None:
    up.call("sh", "POST", data="echo for the log >&2")
    eventually(lambda: any(line["text"] == "for the log" for line in logs(up, "sh")), "the line")
    of_sh = ("sh.openfaas-fn", "openfaas-fn")
    assert 1 << 19 < series(up, "pod_memory_working_set_bytes")[of_sh] < 1 << 30
    assert series(up, "pod_cpu_usage_seconds_total")[of_sh] > 0


@pytest.mark.parametrize("user", ["app", "root"])
def test_a_function_has_no_privilege_and_no_way_to_its_handlers_keys(
    up: Up, registry: Registry, runtime: str, user: str
) -> None:
    deploy(up, user, registry.push(f"{user}:1", stock_images.shell(stock_images.python_runtime(), user=user)))
    status = dict(line.split(":", 1) for line in run(up, user, "cat /proc/self/status").splitlines())
    assert int(status["CapEff"], 16) == int(status["CapBnd"], 16) == (0xFB if user == "root" else 0)
    # The handler's memory, and its socket to the provider.
    for file in ("/proc/1/mem", "/proc/1/fd/3"):
        assert re.search("denied|not permitted|No such device", run(up, user, f": <{file}"))
    refusals = run(up, user, f"python -c '{MEMORY_CALLS}'").split()
    assert len(refusals) == 3 and {*refusals} <= {"EPERM", "ENOSYS"}, refusals
    assert "No such file" in run(up, user, f"cd {up.data_dir}")
    assert re.search("Read-only|denied", run(up, user, "touch /.qfaas/python/qfaas/new"))
    if runtime != "runsc":
        assert (status["NoNewPrivs"].strip(), status["Seccomp"].strip()) == ("1", "2")
        assert "not implemented" in run(up, user, "unshare --user id")
        assert run(up, user, "cat /proc/keys; ls /sys/firmware") == ""


def test_memory_is_limited_and_the_status_says_so(up: Up, registry: Registry) -> None:
    env = {"fprocess": "tail /dev/zero", "mode": "http"}
    up.deploy("hog", image=registry.push("hog:1", stock_images.template(env=env)), limits={"memory": "96Mi"})
    wanted = "killed for memory, at its limit of 96 MiB"
    eventually(lambda: wanted in up.functions()["hog"].get("problem", ""), "the kill")
    up.delete("hog")


def test_the_status_also_tells_of_a_single_call_that_took_too_much(up: Up, shell: str) -> None:
    deploy(up, "greedy", shell, limits={"memory": "96Mi"})
    assert not up.call("greedy", "POST", data="exec tail /dev/zero").ok
    eventually(lambda: up.call("greedy", "POST", data="echo on").text == "on\n", "the next call")
    wanted = "killed for memory, at its limit of 96 MiB"
    eventually(lambda: wanted in up.functions()["greedy"].get("problem", ""), "the kill")
    assert up.functions()["greedy"]["condition"] == "ready"
    up.delete("greedy")


def test_processor_time_is_limited(up: Up, shell: str) -> None:
    deploy(up, "slow", shell, limits={"cpu": "250m"})
    root = Path("/sys/fs/cgroup")
    quotas = [*root.glob("cpu/qfaas-*/cpu.cfs_quota_us"), *root.glob("qfaas-*/cpu.max")]
    (limited,) = [file.parent for file in quotas if file.read_text().split()[0] == "25000"]

    def was_throttled() -> bool:
        run(up, "slow", "timeout 1 bash -c 'while :; do :; done'")
        return "nr_throttled 0" not in (limited / "cpu.stat").read_text()

    eventually(was_throttled, "the limit to bind")


def test_processes_are_limited(up: Up, shell: str) -> None:
    deploy(up, "forks", shell)
    script = "exec 2>&1; for i in {1..60}; do sleep 60 >&- 2>&- & done; echo all started"
    with up.call("forks", "POST", data=script, stream=True) as response:
        assert b"Resource temporarily unavailable" in next(response.iter_lines(1))
    up.delete("forks")


def test_only_a_handler_can_be_reached_and_only_from_the_host(up: Up, registry: Registry) -> None:
    deploy(up, "target", registry.push("target:1", stock_images.shell(stock_images.python_runtime())))
    target = address(up, "target")
    connect = "(: </dev/tcp/{}/{}) 2>/dev/null && echo open || echo closed".format
    serve = "import socket, time; s = socket.create_server(('', 5000)); print(flush=True); time.sleep(60)"
    with up.call("target", "POST", data=f'python -c "{serve}"', stream=True) as serving:
        next(lines := serving.iter_lines(1))
        socket.create_connection((target, 8444)).close()
        for port in (5000, 8445):
            assert run(up, "target", connect(target, port)) == "open"
            with pytest.raises(OSError):
                socket.create_connection((target, port), 10)
        for port in (5000, 8444, 8445):
            assert run(up, "sh", connect(target, port)) == "closed"
        lines.close()
    with socket.create_server(("", 0)) as on_the_host:
        router = target[: target.rindex(".") + 1] + str(int(target.split(".")[3]) - 1)
        assert run(up, "target", connect(router, on_the_host.getsockname()[1])) == "closed"
