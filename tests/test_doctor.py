"""`qfaas doctor` on installations that really have each fault."""

from __future__ import annotations

import os
import shutil
import signal
import socket
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from doctor_rig import Doctor, environment, preloading
from harness import DEADLINE, QFAAS, Launcher, Up, eventually, need, unavailable, write_files
from nats_server import JETSTREAM, NatsServer
from split_rig import LOGIN, Site, Wiretap, series
from stock_provider import StockProvider

ECHO = {"echo": {"fprocess": "cat"}}


@pytest.fixture(scope="module")
def up(launch_shared: Launcher) -> Up:
    return launch_shared(ECHO)


def certificate(folder: Path, days: int, *extensions: str) -> tuple[Path, Path]:
    line = f"req -x509 -nodes -days {days} -subj /CN=own -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    files = ["-keyout", "own-key.pem", "-out", "own.pem"]
    more = [word for extension in extensions for word in ("-addext", extension)]
    subprocess.run(
        [need("openssl"), *line.split(), *files, *more], cwd=folder, check=True, capture_output=True
    )
    return folder / "own.pem", folder / "own-key.pem"


def test_a_sound_installation_is_found_by_its_folder_and_left_as_it_was(up: Up) -> None:
    def state() -> object:
        files = {
            file: file.stat().st_mtime_ns for file in up.data_dir.iterdir() if "qfaas.db" not in file.name
        }
        return (
            files,
            up.functions()["echo"]["createdAt"],
            series(up, "gateway_function_invocation_started_total"),
        )

    before, doctor = state(), Doctor.of(up)
    assert (doctor.code, state()) == (0, before)
    passed = """data-folder gateway login udp mtu udp.workers mtu.workers encryption fallback handler
        functions queue certificate.https certificate.authority certificate.gateway provider"""
    for check in passed.split():
        assert doctor.says(check, "ok"), check
    assert {
        "socket-buffers",
        "offload",
        "descriptors",
        "disk",
        "sev-snp",
        "isolation.gvisor",
    } <= doctor.checks


def test_a_remote_gateway_needs_its_authority_and_its_password(up: Up) -> None:
    url, password = ("--gateway", up.tls_url), up.auth[1]
    doctor = Doctor(*url, "--ca", up.ca_file, QFAAS_PASSWORD=password)
    assert doctor.code == 0 and doctor.says("clock", "ok") and doctor.says("handler", "ok")
    assert "data-folder" not in doctor.checks
    for wrong in {}, {"QFAAS_PASSWORD": "a guess"}:
        doctor = Doctor(*url, "--ca", up.ca_file, **wrong)
        assert (
            doctor.code == 4
            and doctor.says("login", "failure", "QFAAS_PASSWORD")
            and doctor.says("udp", "ok")
        )
    doctor = Doctor(*url, QFAAS_PASSWORD=password)
    assert doctor.code == 1 and doctor.says("gateway", "failure", "gets no password", "--ca")
    assert doctor.says("udp", "ok") and "login" not in doctor.checks
    doctor = Doctor("--gateway", up.url, QFAAS_PASSWORD=password)
    assert doctor.code == 0 and doctor.says("udp", "note", "https URL") and doctor.says("functions", "ok")


def test_a_url_with_the_other_ports_scheme(up: Up) -> None:
    for url in f"https://{up.addresses['http']}", f"http://{up.addresses['https']}":
        doctor = Doctor("--gateway", url)
        assert doctor.code == 3 and doctor.says("gateway", "failure", "check the scheme")


def test_a_queue_on_nats_without_tls_is_a_hop_in_plain_text(launch: Launcher, tmp_path: Path) -> None:
    with closing(NatsServer(tmp_path / "plain")) as nats:
        up = launch(env=nats.env)
        assert Doctor.of(up).says("encryption.queue", "warning", nats.url, "tls://")
        up.stop()
    chain, key = certificate(tmp_path, 90, "subjectAltName=IP:127.0.0.1", "basicConstraints=CA:FALSE")
    tls = f'tls {{ cert_file: "{chain}", key_file: "{key}" }}'
    with closing(NatsServer(tmp_path / "secure", f"{JETSTREAM}\n{tls}")) as nats:
        doctor = Doctor.of(launch(env={**nats.env, "QFAAS_NATS_CA": str(chain)}))
        assert doctor.says("queue", "ok") and "encryption.queue" not in doctor.checks


def test_a_stop_and_a_crash_are_told_apart(launch: Launcher) -> None:
    up = launch()
    up.stop()
    doctor = Doctor.of(up)
    assert (
        doctor.code == 0
        and doctor.says("gateway", "note", "only this machine")
        and doctor.says("handler", "ok")
    )
    launch().stop(signal.SIGKILL)
    doctor = Doctor.of(up)
    assert doctor.code == 3 and doctor.says("gateway", "failure", "start it again")


def test_failing_functions_dead_letters_and_an_open_api_are_found(launch: Launcher) -> None:
    broken = {"fprocess": "sh -c 'printf \"\\033[2Jboom\"; exit 3'", "environment": {"mode": "http"}}
    doomed = {"fprocess": "false", "annotations": {"com.openfaas.retry.attempts": "1"}}
    up = launch({"broken": broken, "doomed": doomed}, env={"basic_auth": "false"})
    assert up.session.post(f"{up.url}/async-function/doomed", timeout=DEADLINE).status_code == 202
    eventually(lambda: "is a dead letter" in up.output, "a dead letter")
    doctor = Doctor.of(up)
    assert doctor.code == 1 and doctor.says(
        "functions", "failure", "broken.openfaas-fn", "faas-cli logs broken"
    )
    assert doctor.says("queue", "warning", "1 dead letter, of doomed", "qfaas async dead")
    assert doctor.says("login", "warning", "basic_auth=false")
    text = subprocess.run(
        [QFAAS, "doctor", "--data-dir", up.data_dir], env=environment(), capture_output=True
    )
    assert b"FAIL  functions" in text.stdout and b"Fix: " in text.stdout and b"\x1b" not in text.stdout


def test_plain_text_to_workers_is_a_warning_which_strict_makes_a_failure(launch: Launcher) -> None:
    up = launch(ECHO, args=["--transport", "tcp"])
    doctor = Doctor.of(up)
    assert doctor.code == 0 and doctor.says("encryption", "warning", "--transport tcp")
    assert Doctor.of(up, "--strict").code == 1


def test_a_stock_provider_is_plain_text_and_its_absence_a_failure(site: Site) -> None:
    with closing(StockProvider()) as provider:
        provider.add("stuck", starting=True)
        gateway = site.gateway(provider.address, secret_mount_path="secrets")
        args = "--gateway", gateway.tls_url, "--insecure", "--username", LOGIN[0]
        doctor = Doctor(*args, QFAAS_PASSWORD=LOGIN[1])
        assert doctor.code == 0 and doctor.says("encryption", "warning", "plain text", "qfaas migrate")
        assert doctor.says("functions", "warning", "stuck")
    doctor = Doctor(*args, QFAAS_PASSWORD=LOGIN[1])
    assert doctor.code == 1 and doctor.says("provider", "failure", "functions_provider_url")


@pytest.mark.parametrize(
    ("shift", "status", "way"), [("20", "warning", "behind"), ("-120", "failure", "ahead of")]
)
def test_a_skewed_clock_is_measured(up: Up, tmp_path: Path, shift: str, status: str, way: str) -> None:
    skewed = preloading("shifted_clock.c", tmp_path)
    doctor = Doctor.of(up, "--gateway", up.tls_url, CLOCK_SHIFT=shift, **skewed)
    assert doctor.says("clock", status, way, "timedatectl")


def test_a_worker_whose_clock_costs_0rtt(launch: Launcher, tmp_path: Path) -> None:
    skewed = {**preloading("shifted_clock.c", tmp_path), "CLOCK_SHIFT": "300"}
    up = launch({"echo": {"fprocess": "cat", "environment": skewed}}, args=["--isolation", "process"])
    assert up.call("echo").headers["x-qfaas-transport"] == "quic-handshake"
    assert Doctor.of(up).says("clock.workers", "warning", "timedatectl")


def test_a_providers_clock_and_a_certificate_that_it_no_longer_renews(site: Site, tmp_path: Path) -> None:
    skewed = preloading("shifted_clock.c", tmp_path)
    provider = site.provider(None, CLOCK_SHIFT="100", **skewed)
    gateway = site.gateway(provider.addresses["http"])
    assert Doctor.of(provider, "--gateway", gateway.tls_url).says("clock.provider", "failure", "ahead of")
    later = Doctor.of(provider, "--gateway", gateway.tls_url, CLOCK_SHIFT=str(20 * 3600), **skewed)
    for check in "certificate.https", "certificate.gateway":
        assert later.says(check, "warning", "was not renewed")


def test_the_operators_certificate_is_watched_though_it_is_for_another_name(
    launch: Launcher, tmp_path: Path
) -> None:
    chain, key = certificate(tmp_path, 3, "subjectAltName=DNS:faas.test")
    up = launch(args=["--tls-cert", str(chain), "--tls-key", str(key)])
    doctor = Doctor.of(up)
    assert doctor.says("certificate.https", "warning", "expires in 2 days", "--tls-cert") and doctor.code == 0
    later = Doctor.of(up, CLOCK_SHIFT=str(4 * 86400), **preloading("shifted_clock.c", tmp_path))
    assert later.says("certificate.https", "failure", "expired") and later.code == 1
    assert Doctor.of(up, "--gateway", up.tls_url, "--ca", chain).says("gateway", "failure", "--tls-host")


def test_a_stranger_on_a_crashed_gateways_port_gets_no_password(
    up: Up, launch: Launcher, tmp_path: Path
) -> None:
    chain, key = certificate(tmp_path, 90)
    crashed = launch(args=["--tls-cert", str(chain), "--tls-key", str(key)])
    crashed.stop(signal.SIGKILL)
    with closing(Wiretap(up.addresses["https"])) as stranger:
        note = crashed.data_dir / "listeners.json"
        note.write_text(note.read_text().replace(crashed.addresses["https"], stranger.address))
        doctor = Doctor.of(crashed)
    assert doctor.says("gateway", "failure", "gets no password") and "login" not in doctor.checks


def test_an_authority_near_its_end(launch: Launcher, tmp_path: Path) -> None:
    chain, key = certificate(tmp_path, 10, "basicConstraints=critical,CA:TRUE")
    up = launch(args=["--ca-cert", str(chain), "--ca-key", str(key)])
    assert Doctor.of(up).says("certificate.authority", "warning", "expires in 9 days", "--ca-cert")


def test_the_gateways_own_buffers_and_offload_count_not_the_doctors(launch: Launcher, tmp_path: Path) -> None:
    poor = {**preloading("poor_udp.c", tmp_path), "OFFLOAD_REFUSED": str(tmp_path / "refused")}
    up = launch(env=poor)
    host, port = up.addresses["https"].split(":")
    up.process.send_signal(signal.SIGSTOP)
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        for _ in range(2000):
            sender.sendto(bytes(1200), (host, int(port)))
    up.process.send_signal(signal.SIGCONT)
    doctor = Doctor.of(up)
    assert doctor.says("socket-buffers", "warning", "have dropped", "sysctl -w net.core.rmem_max=4194304")
    assert doctor.says("offload", "warning", "no GSO and no GRO")


def test_a_low_descriptor_limit() -> None:
    doctor = Doctor(command=["sh", "-c", 'ulimit -n 512 && exec "$@"', "sh", QFAAS])
    assert doctor.says("descriptors", "warning", "at most 512", "LimitNOFILE")


def test_a_handler_that_is_missing_broken_or_of_another_version(tmp_path: Path) -> None:
    alone = shutil.copy(QFAAS, tmp_path)
    for script, expected in [
        (None, "neither beside qfaas nor on PATH"),
        ("exit 3", "does not run"),
        ("echo qfaas-handler 0.0.1", "is version 0.0.1"),
    ]:
        write_files(tmp_path, {"qfaas-handler": f"#!/bin/sh\n{script}\n"} if script else {})
        doctor = Doctor(command=[alone], PATH="/nonexistent")
        assert doctor.code == 1 and doctor.says("handler", "failure", expected)
    os.unlink(alone)


def test_a_lacking_level_of_isolation_is_a_failure_once_a_function_needs_it(launch: Launcher) -> None:
    up = launch(env={"QFAAS_GVISOR_RUNTIME": "/nonexistent", "QFAAS_IMAGE_PULL": "never"})
    doctor = Doctor.of(up)
    assert doctor.says("isolation.process", "ok") and doctor.says("isolation.gvisor", "note", "not available")
    assert up.deploy("guarded", image="guarded:1", labels={"com.qfaas.isolation": "gvisor"}).ok
    eventually(lambda: up.functions()["guarded"].get("problem"), "the function to fail")
    assert Doctor.of(up).says("isolation.gvisor", "failure", "needed by guarded.openfaas-fn")


def test_the_fix_for_an_open_data_folder_works(launch: Launcher, tmp_path: Path) -> None:
    up = launch(env={"QFAAS_DATA_DIR": str(tmp_path / "my data")})
    up.stop()
    up.data_dir.chmod(0o755)
    (up.data_dir / "ca-key.pem").chmod(0o644)
    doctor = Doctor.of(up)
    assert doctor.code == 1 and doctor.says("data-folder", "failure", "ca-key.pem")
    subprocess.run(doctor.findings[0]["fix"].split(";")[0], shell=True, check=True)
    assert Doctor.of(up).says("data-folder", "ok")
    (up.data_dir / "ca-key.pem").unlink()
    assert Doctor.of(up).says("certificate.stored", "failure", "is missing")
    assert Doctor("--data-dir", tmp_path / "typo").says("data-folder", "warning", "does not exist")
    assert not (tmp_path / "typo").exists()


@pytest.mark.parametrize(
    ("options", "finding"),
    [
        ("size=1m", ("disk", "failure", "only 1 MiB")),
        ("size=100m", ("disk", "warning", "only 100 MiB")),
        ("ro", ("data-folder", "failure", "read-only")),
    ],
)
def test_a_disk_without_room(tmp_path: Path, options: str, finding: tuple[str, ...]) -> None:
    if os.geteuid() != 0:
        unavailable("a mount namespace needs root")
    mounted = ["sh", "-c", f'mount -t tmpfs -o mode=700,{options} none "$0" && exec "$@"', tmp_path]
    assert Doctor("--data-dir", tmp_path, command=[need("unshare"), "--mount", *mounted, QFAAS]).says(
        *finding
    )
