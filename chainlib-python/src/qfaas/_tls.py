"""TLS over TCP, with the `verify` and `cert` arguments of `requests`."""

from __future__ import annotations

import contextlib
import functools
import os
import ssl
from typing import TYPE_CHECKING, Any

from ._io import READ, WRITE, Countdown, Io
from ._url import Url
from .exceptions import SSLError

if TYPE_CHECKING:
    import _socket

WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


@functools.lru_cache(16)
def context(verify: Any, cert: Any) -> ssl.SSLContext:
    """Cached, because reading the authorities takes longer than a handshake."""
    if isinstance(verify, ssl.SSLContext):
        return verify
    made = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    made.set_alpn_protocols(["http/1.1"])
    try:
        if verify is True:
            made.load_default_certs()
            with contextlib.suppress(ImportError):
                import certifi

                made.load_verify_locations(certifi.where())
        elif not verify:
            made.check_hostname, made.verify_mode = False, ssl.CERT_NONE
        elif os.path.isdir(verify):
            made.load_verify_locations(capath=verify)
        else:
            made.load_verify_locations(verify)
    except OSError as error:
        raise SSLError(f"can't read certificate authorities from {verify}: {error}") from error
    try:
        if cert:
            made.load_cert_chain(*(cert if isinstance(cert, tuple) else (cert,)))
    except OSError as error:
        raise SSLError(f"can't read the client certificate {cert}: {error}") from error
    return made


async def handshake(
    connection: _socket.socket, context: ssl.SSLContext, url: Url, io: Io, patience: Countdown
) -> ssl.SSLSocket:
    plain: Any = connection
    secured = context.wrap_socket(plain, server_hostname=url.host.rstrip("."), do_handshake_on_connect=False)
    try:
        while True:
            try:
                secured.do_handshake()
                return secured
            except WOULD_BLOCK as blocked:
                wanted = WRITE if isinstance(blocked, ssl.SSLWantWriteError) else READ
            except ssl.SSLError as error:
                raise SSLError(f"TLS with {url.authority} failed: {error}") from error
            if not await io.ready(secured.fileno(), wanted, patience.left()):
                raise TimeoutError
    except BaseException:
        secured.close()
        raise
