"""A handler that speaks version 1 of the protocol, on aioquic. It stands for those in users' images, so
change nothing here that they could not do. Run as `qfaas-handler`, it answers each call with what it saw.

`LINK_SPEAKS` and `CONTROL_SPEAKS` make it one that lacks version 1. `LATER` makes it one of a later
release that has it.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import re
import socket
import sys
import tempfile

from aioquic.asyncio import QuicConnectionProtocol
from aioquic.asyncio.server import QuicServer
from aioquic.h3.connection import H3Connection
from aioquic.h3.events import HeadersReceived
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.events import ProtocolNegotiated

ATTEMPT = re.compile(r"\d+\.\d+\.\d+\.(e|l|\d+(\.\d+)?)")
IS_LATER = "LATER" in os.environ


def answer(request: dict[str, str]) -> tuple[dict[str, str], bytes]:
    spoken = os.environ.get("LINK_SPEAKS", "1")
    if request.get("x-qfaas-protocol", "1") != spoken:
        return {":status": "503", "x-qfaas-refused": "version", "x-qfaas-protocol": spoken}, b""
    if not ATTEMPT.fullmatch(request.get("x-qfaas-once", "")):
        return {":status": "503", "x-qfaas-refused": "unmarked"}, b""
    if request[":path"].startswith("/refuse/"):
        return {":status": "503", "x-qfaas-refused": request[":path"].removeprefix("/refuse/")}, b""
    later = {"x-qfaas-later": "1", "x-qfaas-link-report": "in.later=1,"} if IS_LATER else {}
    return {":status": "200", **later}, json.dumps(request).encode()


class Connection(QuicConnectionProtocol):
    http: H3Connection | None = None

    def quic_event_received(self, event) -> None:
        if isinstance(event, ProtocolNegotiated):
            self.http = H3Connection(self._quic)
        for received in self.http.handle_event(event) if self.http else []:
            if isinstance(received, HeadersReceived):
                fields, body = answer({name.decode(): value.decode() for name, value in received.headers})
                encoded = [(name.encode(), value.encode()) for name, value in fields.items()]
                # The gateway takes back a call whose early data was refused.
                with contextlib.suppress(AssertionError, RuntimeError, ValueError):
                    self.http.send_headers(received.stream_id, encoded)
                    self.http.send_data(received.stream_id, body, end_stream=True)


async def main() -> None:
    assert sys.argv[1] == "--control-fd"
    lines, control = await asyncio.open_connection(sock=socket.socket(fileno=int(sys.argv[2])))

    def tell(kind: str, **fields: object) -> None:
        version = int(os.environ.get("CONTROL_SPEAKS", "1"))
        later = {"later": [1]} if IS_LATER else {}
        control.write(json.dumps({"protocol": version, "type": kind, **fields, **later}).encode() + b"\n")

    start = json.loads(await lines.readline())
    assert (start["protocol"], start["type"], start["link"]["transport"]) == (1, "start", "quic")
    configuration = QuicConfiguration(is_client=False, alpn_protocols=["h3"])
    with tempfile.NamedTemporaryFile("w", dir=start["runtime_dir"]) as file:
        credentials = start["credentials"]
        print(credentials["certificate_pem"] + credentials["private_key_pem"], file=file, flush=True)
        configuration.load_cert_chain(file.name)
    host, _, port = start["listen"].rpartition(":")
    udp, _ = await asyncio.get_running_loop().create_datagram_endpoint(
        lambda: QuicServer(configuration=configuration, create_protocol=Connection), (host, int(port))
    )
    if IS_LATER:
        tell("warming-up")
    tell("ready", address=f"{host}:{udp.get_extra_info('sockname')[1]}")
    async for line in lines:
        if json.loads(line)["type"] == "ping":
            tell("pong")


if __name__ == "__main__":
    asyncio.run(main())
