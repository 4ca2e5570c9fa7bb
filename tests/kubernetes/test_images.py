"""`make images`, against a real registry."""

from __future__ import annotations

import io
import json
import os
import subprocess
import tarfile
from pathlib import Path

import pytest

from harness import BIN_DIR, DEADLINE, ROOT, need
from image_registry import Registry
from scripts.images import version


def make_images(folder: Path, *variables: str, binaries: Path = BIN_DIR) -> subprocess.CompletedProcess[str]:
    env = {**os.environ, "QFAAS_BIN_DIR": str(binaries), "CARGO_TARGET_DIR": str(folder)}
    command = [need("make"), "images", *variables]
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=5 * DEADLINE)


@pytest.fixture(scope="module")
def small(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """With a short program in the place of `qfaas`. The cluster's tests run the image of the real one."""
    folder = tmp_path_factory.mktemp("binaries")
    (folder / "qfaas").symlink_to(need("true"))
    for handler in BIN_DIR.glob("qfaas-handler*"):
        (folder / handler.name).symlink_to(handler)
    return folder


@pytest.mark.timeout(5 * DEADLINE)
def test_it_pushes_a_watchdog_that_runs_alone_and_names_its_digest(tmp_path: Path, small: Path) -> None:
    with Registry(tmp_path / "registry") as registry:
        done = make_images(tmp_path, f"REGISTRY={registry.address}/team/", "INSECURE=1", binaries=small)
        assert done.returncode == 0, done.stderr
        values = json.loads((tmp_path / "images" / "values.json").read_text())["images"]
        assert (values["registry"], values["tag"]) == (f"{registry.address}/team", version())
        repository = f"{registry.url}/v2/team/qfaas-handler"
        manifest = registry.session.get(f"{repository}/manifests/{values['digests']['qfaas-handler']}").json()
        (only,) = manifest["layers"]
        blob = registry.session.get(f"{repository}/blobs/{only['digest']}").content
    with tarfile.open(fileobj=io.BytesIO(blob)) as layer:
        assert {"python/qfaas/__init__.py", "node_modules/qfaas/package.json"} <= set(layer.getnames())
        layer.extract("fwatchdog", tmp_path / "root")
    command = [need("unshare"), "--map-root-user", "--root", tmp_path / "root", "/fwatchdog", "--version"]
    assert version() in subprocess.check_output(command, text=True)


def test_the_same_binaries_give_the_same_archives(tmp_path: Path, small: Path) -> None:
    for run in ("first", "second"):
        assert "Nothing was pushed" in make_images(tmp_path / run, binaries=small).stdout
    for name in ("qfaas.tar", "qfaas-handler.tar"):
        first, second = (tmp_path / run / "images" / name for run in ("first", "second"))
        assert first.read_bytes() == second.read_bytes()


def test_a_registry_without_tls_gets_nothing_unless_that_is_asked_for(tmp_path: Path, small: Path) -> None:
    with Registry(tmp_path / "registry") as registry:
        done = make_images(tmp_path, f"REGISTRY={registry.address}", binaries=small)
        assert registry.session.get(f"{registry.url}/v2/_catalog").json() == {"repositories": []}
    assert done.returncode != 0
    assert "INSECURE=1" in done.stderr


@pytest.mark.parametrize("variable", ["REGISTRY=https://127.0.0.1:1", "REGISTRY=127.0.0.1:1/Team", "TAG=a/b"])
def test_a_bad_name_is_refused(tmp_path: Path, variable: str) -> None:
    done = make_images(tmp_path, variable)
    assert done.returncode != 0
    assert f"{variable} is not" in done.stderr


def test_a_handler_that_is_not_static_is_refused(tmp_path: Path) -> None:
    for name in ("qfaas", "qfaas-handler"):
        (tmp_path / name).symlink_to(need("true"))
    done = make_images(tmp_path, binaries=tmp_path)
    assert done.returncode != 0
    assert "is not static" in done.stderr
