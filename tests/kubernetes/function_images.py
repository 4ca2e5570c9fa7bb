"""Images for the cluster's pods, from this machine's programs."""

from __future__ import annotations

import importlib.util
import shutil
import subprocess
import sys
import sysconfig
import textwrap
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from cluster import tool
from components import PAUSE
from harness import BIN_DIR, ROOT, need
from image_builder import File, Folder, Image, Layer, Symlink, layer, program
from image_registry import Registry
from scripts.images import static_handler, stripped

TEMPLATES = Path(__file__).with_name("templates")
FLASK = ("flask", "werkzeug", "jinja2", "markupsafe", "itsdangerous", "click", "blinker")
UNUSED = {
    "site-packages",
    "dist-packages",
    "test",
    "idlelib",
    "tkinter",
    "ensurepip",
    "lib2to3",
    "pydoc_data",
}

OTHER_WATCHDOG = "#!/bin/sh\nexec httpd -f -p 8080 -h /etc\n"
"""It runs no function, so an image that has it works only if qfaas stands in for it."""


class Images:
    """Each method pushes an image and returns its reference."""

    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self.built: dict[str, Image] = {}
        """By reference, for a test that needs a digest or a configuration."""
        registry.push(PAUSE, Image([self._busybox], cmd=["sleep", "inf"]))

    def push(self, name: str, image: Image) -> str:
        reference = self.registry.push(f"{name}:{image.digest[-12:]}", image)
        self.built[reference] = image
        return reference

    def shell(self, **env: str) -> str:
        """As the dockerfile template builds one."""
        return self._function("shell", [], {"fprocess": "cat", **env})

    def self_reliant(self, **env: str) -> str:
        """The same with a watchdog that works, for pods that get none from qfaas. It is qfaas-handler."""
        return self._function("shell", [self._handler], {"fprocess": "cat", **env})

    def python(self, handler: str | Path) -> str:
        """As the python3-http template builds one, from a folder or the text of handler.py."""
        code = {"home/app/index.py": TEMPLATES / "index.py", **source(handler, "handler.py")}
        env = {"fprocess": "python index.py", "mode": "http", "upstream_url": "http://127.0.0.1:5000"}
        return self._function("python", [self._python, layer(code)], env)

    def node(self, handler: str | Path) -> str:
        """As the node22 template builds one, from a folder or the text of handler.js."""
        code = {"home/app/index.js": TEMPLATES / "index.cjs", **source(handler, "handler.js")}
        env = {"fprocess": "node index.js", "mode": "http", "upstream_url": "http://127.0.0.1:3000"}
        return self._function("node", [self._node, layer(code)], env)

    def server(self, path: str | Path) -> str:
        """One program, as its makers' image has it."""
        name = Path(path).name
        return self.push(name, Image([layer(program(path, name), "none")], entrypoint=[f"/{name}"]))

    def web_server(self) -> str:
        """It has no watchdog, and serves /etc on port 8080."""
        return self.push("web", Image([self._busybox], cmd=["httpd", "-f", "-p", "8080", "-h", "/etc"]))

    def nats(self) -> str:
        return self.server(shutil.which("nats-server", path="/usr/sbin:/sbin") or need("nats-server"))

    def envoy(self) -> str:
        return self.server(shutil.which(ROOT / ".venv/envoy/envoy/_bin/envoy") or need("envoy"))

    def _function(self, name: str, layers: list[Layer], env: dict[str, str]) -> str:
        base = [self._busybox, layer({"usr/bin/fwatchdog": File(OTHER_WATCHDOG, 0o755)})]
        return self.push(
            name, Image(base + layers, cmd=["fwatchdog"], env=env, user="app", workdir="/home/app")
        )

    @cached_property
    def _busybox(self) -> Layer:
        applets = subprocess.check_output([tool("busybox"), "--list"], text=True).split()
        entries = {
            **{f"bin/{name}": Symlink("busybox") for name in applets},
            "bin/busybox": Path(tool("busybox")),
            "etc/passwd": "root:x:0:0::/:/bin/sh\napp:x:100:101::/home/app:/bin/sh\n",
            "etc/group": "root:x:0:\napp:x:101:\n",
            "etc/open": Symlink("/tmp/open"),
            "home/app": Folder(uid=100, gid=101),
            "tmp": Folder(mode=0o1777),
        }
        return layer(entries, "none")

    @cached_property
    def _handler(self) -> Layer:
        return layer({"usr/bin/fwatchdog": File(stripped(static_handler(BIN_DIR)), 0o755)}, "none")

    @cached_property
    def _python(self) -> Layer:
        python, library = Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib"))
        entries: dict[str, Any] = program(python)
        modules = sorted(library.glob("lib-dynload/*.so"))
        entries.update(item for module in modules for item in program(module).items())
        for part in sorted(library.iterdir()):
            if part.name not in UNUSED and not part.name.startswith("config-") and part.exists():
                entries.update(python_files(part, library))
        for name in FLASK:
            package = Path(importlib.util.find_spec(name).origin).parent
            for part in (package, *package.parent.glob(f"{name}-*.dist-info")):
                entries.update(python_files(part, library))
        links = {f"usr/local/bin/{name}": Symlink(str(python)) for name in ("python", "python3")}
        return layer({**links, **entries}, "none")

    @cached_property
    def _node(self) -> Layer:
        return layer(program(Path(need("node")).resolve(), "usr/local/bin/node"), "none")


def python_files(top: Path, place: Path) -> Iterator[tuple[str, Path | bytes]]:
    for path in sorted(top.rglob("*")) if top.is_dir() else [top]:
        name = str(place / path.relative_to(top.parent)).lstrip("/")
        if path.suffix == ".pyc" and ".opt-" not in path.name:
            # Marked as unchecked (PEP 552). Sources in an image have other times, and would be compiled.
            compiled = path.read_bytes()
            yield name, compiled[:4] + b"\1" + compiled[5:]
        elif path.suffix != ".pyc" and path.is_file():
            yield name, path


def source(handler: str | Path, name: str) -> dict[str, Any]:
    if isinstance(handler, Path):
        return {"home/app/function": handler}
    return {f"home/app/function/{name}": textwrap.dedent(handler)}
