"""Fixtures that every black-box test shares."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

from guest_rig import MockGuest
from harness import Launcher
from image_registry import Registry
from split_rig import Site
from watchdog_rig import Starter

pytest_plugins = ["async_fixtures", "python_fixtures", "job_fixtures", "image_fixtures"]
# They have make targets of their own.
collect_ignore = ["containers", "envoy", "kubernetes"]


@pytest.fixture
def launch(tmp_path: Path) -> Iterator[Launcher]:
    """Starts `qfaas up` for one test: `up = launch({"echo": {"fprocess": "cat"}})`."""
    with closing(Launcher(tmp_path)) as launcher:
        yield launcher


@pytest.fixture(scope="module")
def launch_shared(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Launcher]:
    """The same, for a module-scoped fixture whose gateway several tests share."""
    with closing(Launcher(tmp_path_factory.mktemp("shared"))) as launcher:
        yield launcher


@pytest.fixture
def watchdog(tmp_path: Path) -> Iterator[Starter]:
    """Starts `qfaas-handler` without credentials: `handler = watchdog(fprocess="cat")`."""
    with closing(Starter(tmp_path)) as starter:
        yield starter


@pytest.fixture
def site(tmp_path: Path) -> Iterator[Site]:
    """Starts `qfaas gateway` and `qfaas provider` for one test."""
    with closing(Site(tmp_path)) as site:
        yield site


@pytest.fixture(scope="module")
def site_shared(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Site]:
    with closing(Site(tmp_path_factory.mktemp("site"))) as site:
        yield site


@pytest.fixture
def mock_guest() -> Iterator[MockGuest]:
    with closing(MockGuest()) as guest:
        yield guest


@pytest.fixture(scope="session")
def registry(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Registry]:
    """A real image registry on loopback: `reference = registry.push("name:tag", image)`."""
    with Registry(tmp_path_factory.mktemp("registry")) as registry:
        yield registry
