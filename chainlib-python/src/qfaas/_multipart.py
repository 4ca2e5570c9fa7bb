"""The `files` argument, as multipart/form-data."""

from __future__ import annotations

import os

from ._request import as_bytes
from ._wire import header_lines

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

# What browsers do, so that a name can't end its quotes or its line.
_NAME_ESCAPES = {ord("\n"): "%0A", ord("\r"): "%0D", ord('"'): "%22"}


def encode_multipart(fields: Iterable[tuple[str | bytes, str | bytes]], files: Any) -> tuple[bytes, str]:
    """Returns the body and its Content-Type."""
    boundary = os.urandom(16).hex()
    pieces: list[bytes] = []

    def add(name: Any, filename: Any, content: Any, content_type: Any = None, headers: Any = None) -> None:
        head = f'--{boundary}\r\nContent-Disposition: form-data; name="{_quoted(name)}"'
        if filename is not None:
            head += f'; filename="{_quoted(filename)}"'
        more = [("Content-Type", content_type), *(headers or {}).items()]
        head += "\r\n" + header_lines([(name, str(value)) for name, value in more if value])
        pieces.extend((f"{head}\r\n".encode(), as_bytes(content), b"\r\n"))

    for name, value in fields:
        add(name, None, value)
    for name, file in files.items() if hasattr(files, "items") else files:
        filename, source, *details = (
            file if isinstance(file, (tuple, list)) else (_name_of(file) or name, file)
        )
        if source is not None:
            content = source.read() if hasattr(source, "read") else source
            add(name, filename, str(content) if isinstance(content, int) else content, *details)
    pieces.append(f"--{boundary}--\r\n".encode())
    return b"".join(pieces), f"multipart/form-data; boundary={boundary}"


def _quoted(name: object) -> str:
    return (name.decode() if isinstance(name, bytes) else str(name)).translate(_NAME_ESCAPES)


def _name_of(file: object) -> str | None:
    path = getattr(file, "name", None)
    if isinstance(path, (str, bytes)) and not os.fsdecode(path).startswith("<"):
        return os.path.basename(os.fsdecode(path))
    return None
