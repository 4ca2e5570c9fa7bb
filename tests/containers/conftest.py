"""These tests make links, rules and cgroups, so they run only inside `rig.py`: `make test-containers`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing

import pytest
import rig
import stock_images
from machine import deploy, settings

from harness import Launcher, Up
from image_registry import Registry


@pytest.fixture(scope="session", autouse=True)
def inside_the_rig() -> None:
    if not rig.is_inside():
        pytest.exit("Run these tests with `make test-containers`.", 1)


@pytest.fixture(scope="session")
def shell(registry: Registry) -> str:
    return registry.push("shell:1", stock_images.shell())


@pytest.fixture(scope="module", params=["crun", "runc", "runsc"])
def runtime(request: pytest.FixtureRequest) -> str:
    return request.param


@pytest.fixture(scope="module")
def up(runtime: str, shell: str, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Up]:
    """It has the function `sh`."""
    with closing(Launcher(tmp_path_factory.mktemp(runtime))) as launch:
        cache = tmp_path_factory.getbasetemp() / "images"
        up = launch(env={**settings(runtime), "QFAAS_IMAGE_CACHE": str(cache), "QFAAS_CONTAINER_PIDS": "48"})
        deploy(up, "sh", shell, envVars={"FROM": "deployment", "exec_timeout": "60s"})
        yield up
