"""`qfaas migrate --from`, from a mock of faasd's API to a real `qfaas up`."""

import base64
import json
import os
import subprocess
from urllib.parse import parse_qs, urlsplit

import pytest

from harness import DEADLINE, QFAAS, ROOT, need, write_files

LOGIN = base64.b64encode(b"admin:old").decode()
BINARY = bytes(range(256)) + b"\n"
SHOP = {
    "image": "127.0.0.1:1/shop:1",
    "envProcess": "cat",
    "envVars": {"greeting": "héllo"},
    "secrets": ["key"],
    "annotations": {"topic": "cron-function"},
    "limits": {"memory": "64Mi"},
    "readOnlyRootFilesystem": True,
}


class Faasd:
    """Answers with what the OpenFaaS API documents, and has its secrets' files."""

    def __init__(self, mock_server, folder):
        status = {"createdAt": "0001-01-01T00:00:00Z", "replicas": 1, "labels": None, "invocationCount": 7}
        reader = {"image": "127.0.0.1:1/reader:1", "envProcess": 'sh -c "base64 $QFAAS_SECRETS_DIR/key"'}
        self.functions = {
            "openfaas-fn": [{"name": "shop", **status, **SHOP}],
            "staging": [
                {"name": "reader", **status, **reader, "secrets": ["key"], "limits": {"memory": "0"}}
            ],
        }
        self.secrets = {"openfaas-fn": [{"name": "key"}], "staging": [{"name": "key"}]}
        self.folder = folder
        write_files(folder, {"secrets/key": "flat", "secrets/staging/key": "", "password": "old\n"})
        (folder / "secrets/staging/key").write_bytes(BINARY)
        self.server = mock_server(self.answer)

    def answer(self, exchange):
        url = urlsplit(exchange.path)
        namespace = parse_qs(url.query).get("namespace", [""])[0]
        routes = {
            "/system/namespaces": list(self.functions),
            "/system/namespace/staging": {"name": "staging", "labels": {"team": "a"}},
            "/system/functions": self.functions.get(namespace),
            "/system/secrets": self.secrets.get(namespace),
        }
        if exchange.headers["Authorization"] != f"Basic {LOGIN}":
            return exchange.reply(401)
        exchange.reply(200, routes[url.path]) if url.path in routes else exchange.reply(501)

    def run(self, up, *args, status=0, login=("--from-password-file", "password")):
        target = ["--gateway", up.tls_url, "--data-dir", up.data_dir]
        command = [
            QFAAS,
            "migrate",
            "--from",
            self.server.url,
            "--secrets-dir",
            "secrets",
            *target,
            *login,
            *args,
        ]
        env = {**os.environ, "OPENFAAS_CONFIG": str(self.folder)}
        done = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True, timeout=170)
        assert done.returncode == status, done.stdout + done.stderr
        assert {method for method, _, _ in self.server.seen} == {"GET"}
        return done

    def outcomes(self, up, *args, **options):
        items = json.loads(self.run(up, "--json", *args, **options).stdout)["items"]
        self.notes = {item["name"]: " ".join(item["notes"]) for item in items}
        return {f"{it['namespace']}/{it['name']}": it["outcome"] for it in items if it["kind"] != "namespace"}


@pytest.fixture
def faasd(mock_server, tmp_path):
    return Faasd(mock_server, tmp_path / "faasd")


@pytest.fixture
def up(launch):
    """It runs each function's command as a process, and so needs no images."""
    return launch(args=["--isolation", "process"])


def test_everything_is_copied_and_serves_and_a_second_run_changes_nothing(faasd, up):
    planned = faasd.run(up, "--dry-run").stdout
    assert "would copy     function  staging/reader" in planned
    assert (up.functions(), up.api("GET", "/system/secrets").json()) == ({}, [])
    assert up.api("GET", "/system/namespaces").json() == ["openfaas-fn"]

    everything = ["openfaas-fn/key", "openfaas-fn/shop", "staging/key", "staging/reader"]
    assert faasd.outcomes(up) == dict.fromkeys(everything, "copied")
    assert "event connector" in faasd.notes["shop"]
    shop = up.functions()["shop"]
    assert ({key: shop[key] for key in SHOP}, shop["condition"]) == (SHOP, "ready")
    assert base64.b64decode(up.call("reader.staging").text) == BINARY
    assert up.api("GET", "/system/namespace/staging").json()["labels"]["team"] == "a"
    assert faasd.outcomes(up) == dict.fromkeys(everything, "present")


def test_what_qfaas_has_is_overwritten_only_when_asked(faasd, up):
    faasd.run(up)
    faasd.functions["openfaas-fn"][0]["envProcess"] = "rev"
    (faasd.folder / "secrets/staging/key").write_text("new")
    assert faasd.outcomes(up, status=1)["openfaas-fn/shop"] == "failed"
    assert "--replace" in faasd.notes["shop"]
    assert up.functions()["shop"]["envProcess"] == "cat"
    assert base64.b64decode(up.call("reader.staging").text) == BINARY

    assert faasd.outcomes(up, "--replace")["openfaas-fn/shop"] == "replaced"
    assert up.functions()["shop"]["envProcess"] == "rev"
    assert base64.b64decode(up.call("reader.staging").text) == b"new"


def test_what_cannot_be_carried_over_is_named_and_stops_nothing_else(faasd, up):
    (faasd.folder / "secrets/staging/key").unlink()
    faasd.secrets["openfaas-fn"].append({"name": "../password"})
    faasd.functions["openfaas-fn"] += [
        {**SHOP, "name": "Not_A_Name"},
        {**SHOP, "name": "imageless", "image": ""},
        {**SHOP, "name": "mislabelled", "labels": {"com.openfaas.scale.min": "many"}},
        {**SHOP, "name": "odd", "envVars": 5},
        {**SHOP, "name": "crashing", "envProcess": "false", "envVars": {"mode": "http"}},
    ]
    failed = ["../password", "Not_A_Name", "imageless", "mislabelled", "odd"]
    expected = {
        **dict.fromkeys(["openfaas-fn/key", "openfaas-fn/shop", "openfaas-fn/crashing"], "copied"),
        **dict.fromkeys(
            ["staging/key", "staging/reader", *(f"openfaas-fn/{name}" for name in failed)], "failed"
        ),
    }
    assert faasd.outcomes(up, "--dry-run", status=1) == expected
    assert faasd.outcomes(up, status=1) == {**expected, "openfaas-fn/crashing": "not-ready"}
    assert "secrets/staging/key" in faasd.notes["key"]
    assert "needs the secret key" in faasd.notes["reader"]
    assert "com.openfaas.scale.min" in faasd.notes["mislabelled"]
    assert sorted(up.functions()) == ["crashing", "shop"]


def test_the_login_that_faas_cli_saved_is_used_for_its_own_gateway_only(faasd, up):
    def save(gateway):
        (faasd.folder / "config.yml").write_text(
            f"auths:\n- gateway: {gateway}\n  auth: basic\n  token: {LOGIN}\n"
        )

    save("http://127.0.0.1:1")
    assert "--from-password-file" in faasd.run(up, login=(), status=4).stderr
    save(faasd.server.url)
    faasd.run(up, "--dry-run", login=())


def test_systemd_accepts_the_unit(tmp_path):
    unit = (ROOT / "deploy/systemd/qfaas.service").read_text()
    (tmp_path / "qfaas.service").write_text(unit.replace("/usr/local/bin/qfaas", str(QFAAS)))
    command = [need("systemd-analyze"), "verify", "--man=no", tmp_path / "qfaas.service"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE)
    # A line that it can't read gets only a warning.
    assert (done.returncode, "qfaas.service" in done.stderr) == (0, False), done.stderr
