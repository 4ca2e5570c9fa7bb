"""The warm path, beside two kept-alive plain-text hops of nginx in front of the same function."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import partial

from .model import Finding, Settings
from .processes import children
from .rig import Load, Rig, free_port, listens, open_rig, program
from .rounds import alternate

NGINX_CONFIGURATION = """
daemon off;
pid nginx.pid;
worker_processes {workers};
events {{ worker_connections 4096; }}
http {{
    access_log off;
    tcp_nodelay on;
    keepalive_requests 1000000000;
    keepalive_timeout 300s;
    client_body_temp_path temp;
    proxy_temp_path temp;
    fastcgi_temp_path temp;
    scgi_temp_path temp;
    uwsgi_temp_path temp;
    upstream next {{
        server 127.0.0.1:{upstream};
        keepalive 256;
        keepalive_requests 1000000000;
        keepalive_timeout 300s;
    }}
    server {{
        listen 127.0.0.1:{port} reuseport;
        location / {{
            proxy_pass http://next;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
        }}
    }}
}}
"""


def nginx_twice(rig: Rig, workers: int) -> tuple[str, list[int]]:
    """Gives the URL, and the processes that do the proxying."""
    upstream, masters = rig.function(), []
    for _ in range(2):
        port, folder = free_port(), rig.new_folder()
        (folder / "nginx.conf").write_text(
            NGINX_CONFIGURATION.format(workers=workers, upstream=upstream, port=port)
        )
        command = [program("nginx"), "-e", "stderr", "-p", str(folder), "-c", "nginx.conf"]
        masters.append(rig.start(command, folder, partial(listens, port)))
        upstream = port
    url = f"http://127.0.0.1:{upstream}/function/f1"
    # A master listens before it has started its workers.
    rig.wrk(url, 1, 1, [])
    return url, [worker for master in masters for worker in children(master)]


def against_nginx(settings: Settings, connections: int) -> Iterator[Finding]:
    with open_rig(settings) as rig:
        gateway = rig.gateway(functions=1)
        paths = {"qfaas": (f"{gateway.url}/function/f1", [gateway.pid, *gateway.handlers()])}
        # Which suits nginx better depends on the machine, so it gets both and the better one counts.
        for workers in sorted({1, len(os.sched_getaffinity(0))}):
            paths[f"nginx with worker_processes {workers}"] = nginx_twice(rig, workers)
        contenders = {
            name: partial(rig.wrk, url, connections, watched=pids) for name, (url, pids) in paths.items()
        }
        loads = alternate(contenders, settings.repeats(4))

    def cost(load: Load) -> float:
        return load.p50_ms if connections == 1 else 1 / load.requests_per_second

    best = min((name for name in loads if name != "qfaas"), key=lambda name: cost(loads[name]))
    ours, theirs = loads["qfaas"], loads[best]
    cpu = f"proxy CPU {ours.cpu_us_per_request:.0f} µs a request against {theirs.cpu_us_per_request:.0f}"
    if connections == 1:
        ratio = ours.p50_ms / theirs.p50_ms
        measured = f"p50 {ours.p50_ms:.3f} ms against {theirs.p50_ms:.3f} ms"
        target, met = "within 1.25 times", ratio <= 1.25
    else:
        ratio = ours.requests_per_second / theirs.requests_per_second
        measured = f"{ours.requests_per_second:.0f} requests/s against {theirs.requests_per_second:.0f}"
        target, met = "at least as many", ratio >= 1
    what = f"Warm, loopback, wrk -c{connections}, against two hops of {best}"
    yield Finding(what, f"{measured}: {ratio:.2f} times; {cpu}", target, met, {"ratio": ratio, **loads})
