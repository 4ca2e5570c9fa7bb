"""Reads and escapes URLs as `requests` does, without the cost of importing `urllib`."""

from __future__ import annotations

from .exceptions import InvalidSchema, InvalidURL

_UNRESERVED = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~"
_RESERVED = "!$&'()*+,/:;=?@"
_PLAIN = _UNRESERVED + _RESERVED
_DEFAULT_PORTS = {"http": 80, "https": 443}


class Url:
    """An http(s) URL, whose parts are safe to put into a request. Calls share it, so never change one."""

    __slots__ = ("authority", "host", "port", "scheme", "target", "userinfo")

    def __init__(self, text: str) -> None:
        scheme, _, rest = text.partition("#")[0].partition("://")
        self.scheme = scheme.lower()
        if self.scheme not in _DEFAULT_PORTS:
            raise InvalidSchema(
                f"a URL must start with http:// or https://, not {scheme.partition(':')[0]!r}"
            )
        # A backslash ends the host, as for `requests` and browsers.
        authority = rest.partition("/")[0].partition("?")[0].partition("\\")[0]
        self.target = normalise(rest[len(authority) :])
        self.userinfo, _, address = authority.rpartition("@")
        name, colon, port = address.rpartition(":")
        if not colon or address.endswith("]"):
            name, port = address, ""
        if port and not (port.isascii() and port.isdigit() and len(port) < 6 and 0 < int(port) < 65536):
            raise InvalidURL("the URL's port is not a number from 1 to 65535")
        name = _host(name)
        self.host = name.strip("[]")
        self.port = int(port) if port else _DEFAULT_PORTS[self.scheme]
        self.authority = name if self.port == _DEFAULT_PORTS[self.scheme] else f"{name}:{self.port}"

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.authority}"

    def with_target(self, target: str) -> Url:
        url = Url.__new__(Url)
        url.scheme, url.userinfo, url.authority = self.scheme, self.userinfo, self.authority
        url.host, url.port, url.target = self.host, self.port, target
        return url

    def credentials(self) -> tuple[str, str] | None:
        if not self.userinfo:
            return None
        from urllib.parse import unquote

        user, _, password = self.userinfo.partition(":")
        return unquote(user), unquote(password)


def _host(name: str) -> str:
    name = name.lower()
    if not name.isascii():
        try:
            import idna  # The standard library has only the rules of 2003, which name other hosts.

            name = idna.encode(name, uts46=True).decode()
        except ImportError:
            raise InvalidURL(f"install idna to call {name!r}, or write it in its xn-- form") from None
        except UnicodeError as error:
            raise InvalidURL(f"{name!r} is not a host name: {error}") from None
    if name[:1] == "[" and name[-1] == "]":
        valid = ":" in name and not name[1:-1].strip("0123456789abcdef:.")
    else:
        valid = name[:1] not in ("", ".") and ".." not in name and not name.strip(_UNRESERVED)
    if not valid:
        raise InvalidURL(f"{name!r} is not a host name or an IP address")
    return name


def normalise(target: str) -> str:
    """Gives a path and query that start with a slash, and have no dot segments."""
    if target[:1] != "/":
        target = "/" + target
    if "/." in target:
        path, mark, query = target.partition("?")
        kept: list[str] = []
        for segment in path.split("/")[1:]:
            if segment == "..":
                del kept[-1:]
            elif segment != ".":
                kept.append(segment)
        if path.endswith(("/.", "/..")):
            kept.append("")
        target = f"/{'/'.join(kept)}{mark}{query}"
    return escape(target)


def escape(text: str) -> str:
    """Escapes what a URL can't hold. An existing escape keeps its meaning."""
    if not text.strip(_PLAIN):
        return text
    first, *others = text.split("%")
    parts = [quote(first, _PLAIN)]
    for part in others:
        if len(part) < 2 or part[:2].strip("0123456789abcdefABCDEF"):
            parts.append("%25" + quote(part, _PLAIN))
        else:
            character = chr(int(part[:2], 16))
            parts += (
                character if character in _UNRESERVED else "%" + part[:2].upper(),
                quote(part[2:], _PLAIN),
            )
    return "".join(parts)


def quote(text: str | bytes, safe: str = _UNRESERVED) -> str:
    if isinstance(text, str):
        if not text.strip(safe):
            return text
        text = text.encode("utf-8", "surrogatepass")
    return text.decode("latin-1").translate(_ESCAPES[safe])


_ESCAPES = {
    safe: [chr(byte) if chr(byte) in safe else f"%{byte:02X}" for byte in range(256)]
    for safe in (_UNRESERVED, _PLAIN)
}
