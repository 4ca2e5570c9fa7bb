"""Rewrites each binary's hot.ld from the functions that its release build runs under callgrind.

Run `python3 -m bench.hot_code` when idle memory has grown, then build again.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import urllib.request
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from .model import Settings
from .rig import open_rig, program

ROOT = Path(__file__).resolve().parent.parent
BINARIES = Path(os.environ.get("QFAAS_BIN_DIR") or ROOT / "target" / "release").resolve()
CALLS = 150
HEADER = """\
/* Written by `python3 -m bench.hot_code`. The kernel maps a program 64 KiB at a time, so code that never
   runs becomes resident with its neighbours. Each group below is kept together. A name that no longer
   exists does no harm. */
"""
CALL = re.compile(r"^cfn=([\w$.]+).*\ncalls=(\d+)", re.MULTILINE)

Counts = dict[str, Counter[str]]
"""How often each function was called, by binary."""


def profile(transport: str, keepalive: str) -> Counts:
    with open_rig(Settings(BINARIES / "qfaas", ROOT, quick=True)) as rig:
        folder = rig.new_folder()

        def traced(name: str, binary: str | Path) -> list[str]:
            tool = [program("valgrind"), "-q", "--tool=callgrind", "--demangle=no", "--compress-strings=no"]
            return [*tool, f"--callgrind-out-file={folder}/{name}.trace.%p", str(binary)]

        # `qfaas up` takes the handler that lies beside it.
        qfaas, handler = str(shutil.copy(BINARIES / "qfaas", folder)), folder / "qfaas-handler"
        handler.write_text(
            f'#!/bin/sh\nexec {shlex.join(traced(handler.name, BINARIES / handler.name))} "$@"\n'
        )
        handler.chmod(0o755)
        stack = {"first": rig.native(CHAIN_NEXT="last"), "last": {"lang": "python3-http", "handler": "."}}
        (folder / "handler.py").write_text("def handle(event, context):\n    return {'body': 'ok'}\n")
        with open_rig(rig.settings) as running:
            link = {"QFAAS_TRANSPORT": transport, "QFAAS_KEEPALIVE": keepalive}
            url = running.up(stack, folder, traced("qfaas", qfaas), **link).url + "/function/first"
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            for body in [*[None, b"small"] * CALLS, bytes(1 << 20)]:
                direct.open(url, body, timeout=60).read()
        counts: Counts = {"qfaas": Counter(), "qfaas-handler": Counter()}
        for trace in folder.glob("*.trace.*"):
            for symbol, calls in CALL.findall(trace.read_text()):
                counts[trace.name.partition(".")[0]][symbol] += int(calls)
    return counts


def pattern(symbol: str) -> str:
    """Leaves out the hashes, which change with each build and compiler."""
    if symbol.startswith("_R"):
        return re.sub(r"Cs[0-9A-Za-z]+_", "Cs*_", symbol.partition(".")[0]) + "*"
    return re.sub(r"17h[0-9a-f]{16}E.*", "17h*", symbol)


def write_script(crate: str, groups: Iterable[tuple[str, set[str]]]) -> None:
    rules, placed = "", set[str]()
    for title, patterns in groups:
        rules += (
            f"/* {title} */\n*(\n" + "".join(f".text*.{it}\n" for it in sorted(patterns - placed)) + ")\n"
        )
        placed |= patterns
    (ROOT / crate / "hot.ld").write_text(
        f"{HEADER}SECTIONS {{ .text.hot : {{\n{rules}}} }} INSERT BEFORE .text;\n"
    )
    print(f"{crate}/hot.ld: {len(placed)} names")


def main() -> None:
    runs = {(way, keep): profile(way, keep) for way in ("quic", "tls", "tcp") for keep in ("90s", "0s")}
    for crate, binary in ("request-handler", "qfaas-handler"), ("cli", "qfaas"):
        listing = subprocess.run(["nm", BINARIES / binary], capture_output=True, text=True, check=True)
        defined = {line.split()[-1] for line in listing.stdout.splitlines()}
        often, ever = (
            {
                run: {
                    pattern(name)
                    for name, calls in counts[binary].items()
                    if calls >= least and name in defined
                }
                for run, counts in runs.items()
            }
            for least in (CALLS, 1)
        )
        groups = [("Each call on QUIC", often["quic", "90s"]), ("Each new connection", often["quic", "0s"])]
        groups.append(("The start and the end", ever["quic", "90s"] | ever["quic", "0s"]))
        groups.append(("Each call or connection on the other transports", set[str]().union(*often.values())))
        write_script(crate, groups)


if __name__ == "__main__":
    main()
