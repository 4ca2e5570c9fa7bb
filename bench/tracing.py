"""What tracing costs a warm call: off, on, and with a collector that is dead or never answers."""

from __future__ import annotations

import socket
import threading
from collections.abc import Iterator
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .model import BenchError, Finding, Settings
from .rig import free_port, open_rig
from .rounds import FLAT, alternate


class Sink(BaseHTTPRequestHandler):
    """A collector that does as little as one can."""

    protocol_version = "HTTP/1.1"
    received_bytes = 0

    def do_POST(self) -> None:
        Sink.received_bytes += len(self.rfile.read(int(self.headers["Content-Length"])))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")


def cost(settings: Settings) -> Iterator[Finding]:
    live = ThreadingHTTPServer(("127.0.0.1", 0), Sink)
    threading.Thread(target=live.serve_forever, daemon=True).start()
    with live, socket.create_server(("127.0.0.1", 0)) as silent, open_rig(settings) as rig:
        ports = {"on": live.server_port, "dead": free_port(), "hanging": silent.getsockname()[1]}
        gateways = {"off": rig.gateway(functions=1, OTEL_SDK_DISABLED="true")}
        for name, port in ports.items():
            gateways[name] = rig.gateway(functions=1, OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{port}")
        contenders = {
            name: partial(rig.wrk, f"{it.url}/function/f1", 1, watched=[it.pid, *it.handlers()])
            for name, it in gateways.items()
        }
        loads = alternate(contenders, settings.repeats(4))
    live.shutdown()
    if not Sink.received_bytes:
        raise BenchError("the collector got no spans")
    ratio = max(loads["dead"].p50_ms, loads["hanging"].p50_ms) / loads["on"].p50_ms
    measured = "; ".join(
        f"{name}: p50 {load.p50_ms:.3f} ms, proxy CPU {load.cpu_us_per_request:.0f} µs"
        for name, load in loads.items()
    )
    what = "Warm, wrk -c1, tracing off, on for every call, and with a dead or a hanging collector"
    target = f"dead and hanging within {FLAT} times of on"
    yield Finding(what, measured, target, ratio <= FLAT, {"ratio": ratio, **loads})
