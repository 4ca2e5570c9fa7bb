"""Images in the shapes that OpenFaaS's templates build, made of this machine's programs."""

from __future__ import annotations

import os
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

from harness import need
from image_builder import File, Folder, Image, Layer, Symlink, layer, program

APP = 1200
TOOLS = [
    "bash",
    "cat",
    "curl",
    "dd",
    "getent",
    "grep",
    "head",
    "id",
    "ls",
    "mkdir",
    "sleep",
    "tail",
    "timeout",
    "touch",
    "unshare",
]
STOCK_WATCHDOG = "\x7fELF openfaas/of-watchdog, which cannot run and so must be replaced"
UNUSED_MODULES = {"test", "tests", "lib2to3", "distutils", "unittest", "pydoc_data", "idlelib", "tkinter"}

PYTHON_SERVER = """
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from function.handler import handle

class Call(BaseHTTPRequestHandler):
    def do_POST(self):
        answer = handle(self.rfile.read(int(self.headers["Content-Length"])).decode()).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

ThreadingHTTPServer(("0.0.0.0", int(sys.argv[1])), Call).serve_forever()
"""
NODE_SERVER = """
const handler = require("./function/handler.js");
require("http").createServer(async (request, response) => {
  response.end(await handler(await require("stream/consumers").text(request)));
}).listen(3000);
"""


@cache
def base() -> Layer:
    entries: dict[str, Any] = {
        "etc/passwd": f"root:x:0:0::/root:/bin/sh\napp:x:{APP}:{APP}::/home/app:/bin/sh\n",
        "etc/group": f"root:x:0:\napp:x:{APP}:\nwww:x:33:app\n",
        "home/app": Folder(uid=APP, gid=APP),
        "tmp": Folder(mode=0o1777),
        "bin/sh": Symlink("bash"),
    }
    for tool in TOOLS:
        entries |= program(need(tool), f"bin/{tool}")
    return layer(entries, "none")


def watchdog(content: str = STOCK_WATCHDOG) -> Layer:
    return layer({"usr/bin/fwatchdog": File(content, mode=0o755)})


def template(*layers: Layer, env: dict[str, str], **config: Any) -> Image:
    config = {"cmd": ["fwatchdog"], "user": "app", "workdir": "/home/app", **config}
    return Image([base(), watchdog(), *layers], env=env, **config)


def shell(*layers: Layer, **config: Any) -> Image:
    """Runs each request's body as a script."""
    return template(*layers, env={"fprocess": "bash", "FROM": "image", "KEPT": "image"}, **config)


@cache
def python_runtime() -> Layer:
    interpreter = Path(need("/usr/bin/python3")).resolve()
    library = Path("/usr/lib") / interpreter.name
    entries: dict[str, Any] = program(interpreter, "usr/bin/python")
    # Compiled files alone: beside sources with an image's times, they would be compiled again.
    for compiled in library.rglob(f"__pycache__/*.cpython-3{interpreter.suffix[1:]}.pyc"):
        if not UNUSED_MODULES.intersection(compiled.parts):
            entries[f"{compiled.parent.parent}/{compiled.name.split('.')[0]}.pyc"[1:]] = compiled
    for module in (library / "lib-dynload").iterdir():
        entries |= program(module)
    return layer(entries, "none")


def python(handler: str, *, port: int = 5000, **config: Any) -> Image:
    code = {"home/app/index.py": PYTHON_SERVER, "home/app/function/handler.py": handler}
    code["opt/packages/mine.py"] = "NAME = 'python'"
    env = {"fprocess": f"python index.py {port}", "mode": "http", "upstream_url": f"http://127.0.0.1:{port}"}
    return template(python_runtime(), layer(code), env={**env, "PYTHONPATH": "/opt/packages"}, **config)


def own_server(handler: str) -> Image:
    """No watchdog, and a `mode` that means something else."""
    code = layer({"index.py": PYTHON_SERVER, "function/handler.py": handler})
    layers = [base(), python_runtime(), code]
    return Image(layers, entrypoint=["python", "index.py"], cmd=["8080"], env={"mode": "production"})


@cache
def node_runtime() -> Layer:
    script = "console.log(process.execPath)"
    entries: dict[str, Any] = program(subprocess.getoutput(f"{need('node')} -e '{script}'"), "usr/bin/node")
    # Debian's build keeps some of its own modules outside the program.
    for name in ("cjs-module-lexer", "undici", "acorn", "acorn-walk", "minimatch"):
        if os.path.isdir(folder := f"/usr/share/nodejs/{name}"):
            entries[folder[1:]] = Path(folder)
    return layer(entries, "none")


def node(handler: str) -> Image:
    code = {"home/app/index.js": NODE_SERVER, "home/app/function/handler.js": handler}
    code["opt/modules/mine.js"] = "module.exports = 'node'"
    env = {"fprocess": "node index.js", "mode": "http", "upstream_url": "http://127.0.0.1:3000"}
    return template(node_runtime(), layer(code), env={**env, "NODE_PATH": "/opt/modules"})
