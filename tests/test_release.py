"""Each way to install qfaas runs a chain outside the checkout. The slow one is in cargo_install.py.

QFAAS_DIST_DIR names a release to check. Without it, one is packed from the binaries under test.
"""

from __future__ import annotations

import json
import os
import sys
import tarfile
from pathlib import Path

import pytest

from harness import BIN_DIR, ROOT, Launcher, Up, need, write_files
from release_rig import VERSION, check_programs, commit_checkout, run

pytestmark = pytest.mark.timeout(600)

PYTHON = """
    import importlib.metadata, qfaas

    print(importlib.metadata.version("qfaas-chain"), qfaas.__file__)
    print(qfaas.chain(["upper", "dashes"], b"one two").text)
"""
NODE = 'chain(["upper", "dashes"], "one two").then((answer) => answer.text()).then(console.log);\n'


@pytest.fixture(scope="module")
def dist(tmp_path_factory: pytest.TempPathFactory) -> Path:
    if given := os.environ.get("QFAAS_DIST_DIR"):
        return Path(given).resolve()
    folder = tmp_path_factory.mktemp("release")
    # Most of a debug binary is its symbols, which would take long to compress.
    for program in filter(
        Path.exists, (BIN_DIR / f"qfaas{end}" for end in ("", "-handler", "-handler-static"))
    ):
        run(need("strip"), "-o", program.name, program, folder=folder)
    run(sys.executable, ROOT / "scripts/dist.py", "--binaries", ".", "--target", ".", folder=folder)
    return folder / "dist"


@pytest.fixture(scope="module")
def git_url(tmp_path_factory: pytest.TempPathFactory) -> str:
    return commit_checkout(tmp_path_factory.mktemp("git"))


@pytest.fixture(scope="module")
def archive(dist: Path) -> Path:
    [found] = dist.glob(f"qfaas-{VERSION}-*.tar.gz")
    return found


@pytest.fixture(scope="module")
def unpacked(archive: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("unpacked")
    run(need("tar"), "-xzf", archive, folder=folder)
    [top] = folder.iterdir()
    return top


@pytest.fixture(scope="module")
def gateway(unpacked: Path, launch_shared: Launcher) -> Up:
    launch_shared.program = [str(unpacked / "qfaas")]
    return launch_shared({"upper": {"fprocess": "tr a-z A-Z"}, "dashes": {"fprocess": "tr ' ' -"}})


def test_the_checksums_cover_the_three_files(dist: Path, archive: Path) -> None:
    files = [archive.name, f"qfaas-{VERSION}.tgz", f"qfaas_chain-{VERSION}-py3-none-any.whl"]
    report = run(need("sha256sum"), "--check", "SHA256SUMS", folder=dist, LC_ALL="C")
    assert report.splitlines() == [f"{file}: OK" for file in files]


def test_the_archive_runs_a_chain_in_a_new_project(unpacked: Path, tmp_path: Path) -> None:
    check_programs(unpacked, tmp_path)


def test_the_archive_is_fit_to_be_installed_by_root(archive: Path, unpacked: Path) -> None:
    with tarfile.open(archive) as opened:
        assert {(entry.uid, entry.gid, entry.mode) for entry in opened} == {(0, 0, 0o644), (0, 0, 0o755)}
    assert "INTERP" not in run(need("readelf"), "--program-headers", "qfaas-handler", folder=unpacked)
    for needed in (
        "LICENSE",
        "docs/getting-started.md",
        "examples/stack.yml",
        "deploy/systemd/qfaas.service",
    ):
        assert (unpacked / needed).read_bytes() == (ROOT / needed).read_bytes()


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_pip_installs_the_library(way: str, dist: Path, git_url: str, gateway: Up, tmp_path: Path) -> None:
    [wheel] = dist.glob("*.whl")
    source = wheel if way == "wheel" else f"git+{git_url}#subdirectory=chainlib-python"
    # test_python_package.py installs the dependency too, and uses HTTP/3.
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", "site", source, folder=tmp_path)
    write_files(tmp_path, {"main.py": PYTHON})
    site = tmp_path / "site"
    output = run(sys.executable, "main.py", folder=tmp_path, PYTHONPATH=str(site), QFAAS_GATEWAY=gateway.url)
    assert output == f"{VERSION} {site}/qfaas/__init__.py\nONE-TWO\n"


@pytest.mark.parametrize("way", ["package", "git"])
def test_npm_installs_the_library(way: str, dist: Path, git_url: str, gateway: Up, tmp_path: Path) -> None:
    source = dist / f"qfaas-{VERSION}.tgz" if way == "package" else f"git+{git_url}"
    scripts = {
        "main.cjs": f'const {{ chain }} = require("qfaas");\n{NODE}',
        "main.mjs": f'import {{ chain }} from "qfaas";\n{NODE}',
    }
    write_files(tmp_path, {"package.json": "{}", **scripts})
    run(need("npm"), "install", "--no-audit", "--no-fund", source, folder=tmp_path)
    [package] = (tmp_path / "node_modules").glob("[!.]*")
    manifest = json.loads((package / "package.json").read_text())
    assert (package.name, manifest["version"]) == ("qfaas", VERSION)
    assert (package / manifest["types"]).is_file() and not (package / "Cargo.toml").exists()
    reaching = {"QFAAS_GATEWAY": gateway.tls_url, "QFAAS_CA": str(gateway.ca_file)}
    for script in scripts:
        assert run(need("node"), script, folder=tmp_path, **reaching) == "ONE-TWO\n"


def test_the_chart_has_the_same_version() -> None:
    chart = (ROOT / "deploy/Chart.yaml").read_text().replace('"', "").splitlines()
    assert {f"version: {VERSION}", f"appVersion: {VERSION}"} <= set(chart)
