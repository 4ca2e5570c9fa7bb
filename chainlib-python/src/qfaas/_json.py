"""JSON in both directions. Loaded on first use, because `json` takes long to import."""

from __future__ import annotations

import json

from . import exceptions

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_encode = json.JSONEncoder(allow_nan=False).encode


class JSONDecodeError(exceptions.JSONDecodeError, json.JSONDecodeError):
    """Also the standard library's error, as in `requests`, so that either `except` catches it."""

    def __init__(self, msg: str, doc: str, pos: int) -> None:
        plain = json.JSONDecodeError(msg, doc, pos)
        exceptions.JSONDecodeError.__init__(self, *plain.args)
        vars(self).update(vars(plain))

    def __reduce__(self) -> tuple[Any, ...]:
        return JSONDecodeError, (self.msg, self.doc, self.pos)


def encode(value: object) -> bytes:
    try:
        return _encode(value).encode()
    except ValueError as error:
        raise exceptions.InvalidJSONError(str(error)) from error


def decode(document: str | bytes, options: dict[str, Any]) -> Any:
    try:
        return json.loads(document, **options)
    except json.JSONDecodeError as error:
        raise JSONDecodeError(error.msg, error.doc, error.pos) from None
    except UnicodeDecodeError as error:
        raise JSONDecodeError("the body is not text", "", 0) from error
