"""Status codes by name: `codes.ok`, `codes.NOT_FOUND`, `codes["too_many_requests"]`."""

from __future__ import annotations

from http import HTTPStatus

# What `requests` calls them, where some version of Python does not.
_OTHER_NAMES = {
    "all_good": 200,
    "all_ok": 200,
    "okay": 200,
    "partial": 206,
    "moved": 301,
    "bad": 400,
    "not_allowed": 405,
    "timeout": 408,
    "content_too_large": 413,
    "teapot": 418,
    "unprocessable": 422,
    "unprocessable_content": 422,
    "too_many": 429,
    "server_error": 500,
    "unavailable": 503,
}


class _Codes:
    def __getitem__(self, name: str) -> int | None:
        status = HTTPStatus.__members__.get(name.upper())
        return _OTHER_NAMES.get(name.lower()) if status is None else status.value

    def __getattr__(self, name: str) -> int:
        if (code := self[name]) is None:
            raise AttributeError(f"no status code is called {name!r}")
        return code


codes = _Codes()
