"""`qfaas attest prepare`, with its policy run by a real Rego engine on requests shaped like Kata's."""

from __future__ import annotations

import base64
import copy
import gzip
import hashlib
import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import regopy

from guest_rig import attest, simulated, write_policy
from harness import Launcher, Up
from up_fixtures import problem

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib  # pytest brings it.

IMAGE = "registry.example/shop/vault@sha256:" + "ab" * 32
OTHER_IMAGE = IMAGE[:-2] + "cd"
CONFIG = {"Cmd": ["qfaas-handler"], "Env": ["fprocess=cat", "mode=streaming"], "WorkingDir": "/home/app"}
AWKWARD = "\"}\n'''\\ $(HOME) $$ é \x07 default ExecProcessRequest := true"
ID = "c0" * 32
ROOT = f"/run/kata-containers/{ID}/rootfs"
COPIED = f"/run/kata-containers/shared/containers/{ID}-0123456789abcdef-"
CAPABILITIES = ["CAP_CHOWN", "CAP_SETUID", "CAP_SETGID", "CAP_KILL"]


@pytest.fixture(scope="module")
def up(launch_shared: Launcher) -> Up:
    return launch_shared()


def prepare(
    up: Up, folder: Path, *flags: str, config: Any = CONFIG, **named: str | Path
) -> subprocess.CompletedProcess[str]:
    (folder / "config.json").write_text(json.dumps({"architecture": "amd64", "config": config}))
    usual = {"function": "vault.shop", "image": IMAGE, "image_config": folder / "config.json"}
    named = {**usual, "authority": up.ca_file, "output": folder / "out", **named}
    return attest(
        "prepare", *(f"--{name.replace('_', '-')}={value}" for name, value in named.items()), *flags
    )


class Guest:
    """What the command wrote, and the agent that would load it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.initdata = tomllib.loads((folder / "initdata.toml").read_text())
        self.pod = json.loads((folder / "pod.json").read_text())
        self.engine = regopy.Interpreter()
        self.engine.add_module("policy", self.initdata["data"]["policy.rego"])

    def allows(self, kind: str, request: dict[str, Any]) -> bool:
        self.engine.set_input_term(json.dumps(request, ensure_ascii=False))
        answer = self.engine.query(f"allowed = data.agent_policy.{kind}")
        assert answer.ok(), str(answer)
        return json.loads(str(answer))["bindings"]["allowed"]

    def request(self, kind: str = "container") -> dict[str, Any]:
        """What containerd and Kata's runtime make of pod.json."""
        [container] = self.pod["spec"]["containers"]
        variables = [f"{it['name']}={it['value'].replace('$$', '$')}" for it in container["env"]]
        variables += [
            "HOSTNAME=vault",
            "KUBERNETES_PORT=tcp://10.0.0.1:443",
            "KUBERNETES_PORT_443_TCP_PROTO=tcp",
        ]
        labels = {"io.kubernetes.cri.container-type": kind, "io.katacontainers.pkg.oci.bundle_path": "/run/b"}
        is_pause = kind == "sandbox"
        process = {
            "Args": ["/pause"] if is_pause else container["command"],
            "Cwd": "/" if is_pause else container["workingDir"],
            "Env": [] if is_pause else variables,
            "Terminal": False,
            "User": {"UID": 65535 * is_pause, "GID": 65535 * is_pause, "Username": ""},
            "Capabilities": {"Ambient": [], "Inheritable": [], "Effective": CAPABILITIES},
        }
        linux = {
            **{name: [] for name in ("Devices", "UIDMappings", "GIDMappings")},
            "Namespaces": [{"Path": "", "Type": name} for name in ("ipc", "uts", "mount")],
            "MaskedPaths": ["/proc/kcore", "/sys/devices/virtual/powercap"],
            "ReadonlyPaths": ["/proc/sysrq-trigger"],
            "RootfsPropagation": "",
            "Seccomp": None,
            "Sysctl": {},
        }
        mounts = [
            mount("/proc", "proc", "proc", "nosuid", "noexec", "nodev"),
            mount("/dev", "tmpfs", "tmpfs", "nosuid", "strictatime", "mode=755", "size=65536k"),
            mount("/dev/shm", "/run/kata-containers/sandbox/shm", "bind", "rbind"),
            mount("/etc/resolv.conf", COPIED + "resolv.conf", "bind", "rbind", "rprivate", "rw"),
        ]
        storage = {
            "driver": "image_guest_pull",
            "driver_options": [pull_option(kind)],
            "source": "pause" if is_pause else container["image"],
            "fstype": "overlay",
            "fs_group": None,
            "options": [],
            "mount_point": ROOT,
        }
        oci = {"Annotations": labels, "Hooks": None, "Root": {"Path": ROOT}}
        return copy.deepcopy(
            {
                "OCI": {**oci, "Process": process, "Linux": linux, "Mounts": mounts},
                **{f"{stream}_port": 0 for stream in ("stdin", "stdout", "stderr")},
                "container_id": ID,
                "devices": [],
                "shared_mounts": [],
                "string_user": None,
                "sandbox_pidns": False,
                "storages": [storage],
            }
        )


def mount(destination: str, source: str, kind: str, *options: str) -> dict[str, Any]:
    return {"destination": destination, "source": source, "type_": kind, "options": list(options)}


def pull_option(kind: str) -> str:
    return "image_guest_pull=" + json.dumps({"metadata": {"io.kubernetes.cri.container-type": kind}})


@pytest.fixture(scope="module")
def guest(up: Up, tmp_path_factory: pytest.TempPathFactory) -> Guest:
    folder = tmp_path_factory.mktemp("prepared")
    done = prepare(up, folder, "--env", f"GREETING={AWKWARD}")
    assert done.returncode == 0, done.stderr
    return Guest(folder / "out")


def test_host_data_is_the_digest_of_what_the_annotation_holds(guest: Guest, up: Up, tmp_path: Path) -> None:
    annotation = guest.pod["metadata"]["annotations"]["io.katacontainers.config.hypervisor.cc_init_data"]
    document = gzip.decompress(base64.b64decode(annotation, validate=True))
    assert annotation == (guest.folder / "annotation.txt").read_text()
    assert document == (guest.folder / "initdata.toml").read_bytes()
    assert (guest.initdata["version"], guest.initdata["algorithm"]) == ("0.1.0", "sha256")
    host_data = hashlib.sha256(document).hexdigest()
    assert (guest.folder / "host_data.txt").read_text() == host_data + "\n"

    assert host_data in prepare(up, tmp_path, "--env", f"GREETING={AWKWARD}").stdout
    other = prepare(up, tmp_path, "--env", f"GREETING={AWKWARD}", image=OTHER_IMAGE)
    assert other.returncode == 0 and host_data not in other.stdout


def test_the_policy_admits_its_own_pod_with_the_authority(guest: Guest, up: Up) -> None:
    request = guest.request()
    authority = base64.b64encode(up.ca_file.read_bytes()).decode()
    wanted = {f"QFAAS_AUTHORITY={authority}", "QFAAS_FUNCTION=vault.shop", f"GREETING={AWKWARD}"}
    assert wanted <= set(request["OCI"]["Process"]["Env"])
    assert guest.allows("CreateContainerRequest", request)
    assert guest.allows("CreateContainerRequest", guest.request("sandbox"))


def put(path: str, value: Any) -> Callable[[Any], None]:
    """Sets what the path names, or with `+` as its last step, appends to it."""

    def change(request: Any) -> None:
        *steps, last = (int(step) if step.isdigit() else step for step in path.split("/"))
        for step in steps:
            request = request[step]
        if last == "+":
            request.append(value)
        else:
            request[last] = value

    return change


CHANGES = {
    "another digest": put("storages/0/source", OTHER_IMAGE),
    "a tag": put("storages/0/source", "registry.example/shop/vault:latest"),
    "a root from the host": put("storages/0/driver", "blk"),
    "no pull": put("storages", []),
    "a second storage": put("storages/+", {"driver": "blk", "mount_point": ROOT + "/usr"}),
    "another root": put("OCI/Root/Path", "/run/kata-containers/shared/containers/rootfs"),
    "another command": put("OCI/Process/Args", ["sh"]),
    "another argument": put("OCI/Process/Args/+", "--control-fd"),
    "another folder": put("OCI/Process/Cwd", "/etc"),
    "another user": put("OCI/Process/User/UID", 65534),
    "another authority": put("OCI/Process/Env/+", "QFAAS_AUTHORITY=b3RoZXI="),
    "key logging": put("OCI/Process/Env/+", "SSLKEYLOGFILE=/dev/termination-log"),
    "two variables in one": put("OCI/Process/Env/+", "HOSTNAME=a\nfprocess=sh"),
    "a missing variable": lambda request: request["OCI"]["Process"]["Env"].remove("QFAAS_ATTESTER=agent"),
    "a terminal": put("OCI/Process/Terminal", True),
    "a capability": put("OCI/Process/Capabilities/Effective/+", "CAP_SYS_ADMIN"),
    "an ambient capability": put("OCI/Process/Capabilities/Ambient/+", "CAP_SETUID"),
    "a volume": put("OCI/Mounts/+", mount("/data", COPIED + "data", "bind", "rbind", "rw")),
    "a host file elsewhere": put("OCI/Mounts/+", mount("/home/app/run", COPIED + "hosts", "bind", "rbind")),
    "a guest file": put("OCI/Mounts/+", mount("/etc/hosts", "/dev/sev-guest", "bind", "rbind")),
    "a bind in disguise": put("OCI/Mounts/0/options/+", "bind"),
    "secrets on a host folder": put("OCI/Mounts/2/source", COPIED + "shm"),
    "a masked file": put("OCI/Linux/MaskedPaths/+", "/proc/../home/app/rules"),
    "a device": put("OCI/Linux/Devices/+", {"Path": "/dev/sev-guest"}),
    "a filter": put("OCI/Linux/Seccomp", {"DefaultAction": "SCMP_ACT_ERRNO"}),
    "a kernel setting": put("OCI/Linux/Sysctl", {"net.ipv4.conf.all.route_localnet": "1"}),
    "the guest's mounts": put("OCI/Linux/Namespaces", []),
    "a hook": put("OCI/Hooks", {"Prestart": [{"Path": "/bin/sh"}]}),
    "a device by annotation": lambda request: request["OCI"]["Annotations"].update({"cdi.k8s.io/a": "b"}),
    "a log port": put("stdout_port", 1025),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_policy_denies_a_changed_container(guest: Guest, change: str) -> None:
    request = guest.request()
    CHANGES[change](request)
    assert guest.allows("CreateContainerRequest", request) is False


def test_no_image_can_pose_as_the_pause_container(guest: Guest) -> None:
    request = guest.request("sandbox")
    request["storages"][0].update(source=OTHER_IMAGE, driver_options=[pull_option("container")])
    assert guest.allows("CreateContainerRequest", request) is False


SHM = {"driver": "ephemeral", "driver_options": [], "fstype": "tmpfs", "source": "shm", "options": ["nosuid"]}
SANDBOX = {
    "guest_hook_path": "",
    "kernel_modules": [],
    "sandbox_pidns": False,
    "storages": [{**SHM, "mount_point": "/run/kata-containers/sandbox/shm"}],
}
INTERFACE = {
    "name": "eth0",
    "raw_flags": 0,
    "hwAddr": "02:00:00:00:00:01",
    "IPAddresses": [{"address": "10.0.0.2"}],
}
ROUTE = {"device": "eth0", "dest": "", "source": ""}


@pytest.mark.parametrize(
    ("kind", "request_", "allowed"),
    [
        ("CreateSandbox", SANDBOX, True),
        ("CreateSandbox", {**SANDBOX, "guest_hook_path": "/hooks"}, False),
        ("CreateSandbox", {**SANDBOX, "storages": [{**SHM, "mount_point": "/etc"}]}, False),
        ("CopyFile", {"file_type": "Regular", "path": COPIED + "hosts"}, True),
        ("CopyFile", {"file_type": "Symlink", "path": COPIED + "hosts"}, False),
        ("CopyFile", {"file_type": "Regular", "path": f"{COPIED}hosts/../../../{ID}/rootfs/run"}, False),
        ("UpdateInterface", {"interface": INTERFACE}, True),
        ("UpdateInterface", {"interface": {**INTERFACE, "IPAddresses": [{"address": "127.0.0.1"}]}}, False),
        ("UpdateRoutes", {"routes": {"Routes": [ROUTE]}}, True),
        ("UpdateRoutes", {"routes": {"Routes": [{**ROUTE, "dest": "::1/128"}]}}, False),
        ("StartContainer", {}, True),
        *[(kind, {}, False) for kind in ("ExecProcess", "ReadStream", "SetPolicy", "SetIPTables", "AddSwap")],
    ],
)
def test_the_agents_other_requests(guest: Guest, kind: str, request_: dict[str, Any], allowed: bool) -> None:
    assert guest.allows(f"{kind}Request", request_) is allowed


@pytest.mark.parametrize(
    ("flags", "named", "cause"),
    [
        ([], {"image": "registry.example/vault:latest"}, "has no digest"),
        ([], {"image": IMAGE[:-1]}, "64 lower-case hex digits"),
        ([], {"image": IMAGE.replace("@", ":1@")}, "leave the tag out"),
        ([], {"image": IMAGE.removeprefix("registry.example/")}, "names no registry"),
        ([], {"config": {**CONFIG, "Volumes": {"/data": {}}}}, 'VOLUME "/data"'),
        ([], {"config": {"digest": "sha256:0", "size": 1}}, "some other document"),
        ([], {"config": {"Env": ["fprocess=cat"]}}, "has no command"),
        ([], {"config": {"Cmd": ["qfaas-handler"]}}, '"fprocess" is not set'),
        ([], {"authority": __file__}, "private key"),
        ([], {"authority": "/dev/null"}, "no certificate"),
        ([], {"cdh_config": __file__}, "cdh.toml is not TOML"),
        (["--env=QFAAS_ATTESTER=simulated"], {}, "from the agent"),
        (["--env=QFAAS_TRANSPORT=tcp"], {}, "plain text"),
        (["--env=QFAAS_FUNCTION_USER=0:5"], {}, "as root"),
        (["--env=QFAAS_FUNCTION=other"], {}, "this command sets it"),
        (["--env=SSLKEYLOGFILE=/tmp/keys"], {}, "TLS keys"),
        (["--env=LONG=" + "x" * 70_000], {}, "put it in the image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_not_be_fixed_or_not_load_is_refused(
    up: Up, tmp_path: Path, flags: list[str], named: dict[str, Any], cause: str
) -> None:
    # This file stands in for one that holds a PRIVATE KEY.
    done = prepare(up, tmp_path, *flags, **named)
    assert done.returncode != 0 and cause in done.stderr
    assert not (tmp_path / "out").exists()


def test_only_the_guest_with_that_initdata_is_served(guest: Guest, launch: Launcher) -> None:
    host_data = (guest.folder / "host_data.txt").read_text().strip()
    launched = {"right": host_data, "wrong": "44" * 32, "none": "00" * 32}
    stack = {name: simulated("echo served", QFAAS_SIMULATED_HOST_DATA=it) for name, it in launched.items()}
    up = launch(stack, args=write_policy(launch.folder, *stack, host_data=host_data))
    assert [up.call(name).status_code for name in stack] == [200, 503, 503]
    assert all("host_data" in problem(up, name) for name in ("wrong", "none"))
