"""Database addresses, which must never be shown with their password."""

import re
from urllib.parse import quote, unquote

_ADDRESS = re.compile(r"^(?:jdbc:)?[a-z][a-z0-9+]+://|(?:^|[\s;])password\s*=", re.I)
_IN_QUERY = re.compile(r"(?<=[?&])((?:ssl)?password)=(.*?)(?:&(?=\w+=)|$)", re.I | re.S)
# An unescaped password may itself hold "@", "/" or "?", so all up to the last "@" is taken.
_BEFORE_HOST = re.compile(r"^([^/]*//[^:/\[]*):(?!\d+/\w*\?\w+=)(.*)@", re.S)


def is_address(source: object) -> bool:
    return isinstance(source, str) and bool(_ADDRESS.search(source))


def passwords(address: str) -> dict[str, str]:
    """The secrets in an address, under libpq's names for them."""
    found = {name.lower(): unquote(secret) for name, secret in _IN_QUERY.findall(address)}
    if before_host := _BEFORE_HOST.match(_IN_QUERY.sub("", address)):
        found.setdefault("password", unquote(before_host[2]))
    return found


def without_password(address: str) -> str:
    return _BEFORE_HOST.sub(r"\1@", _IN_QUERY.sub("", address)).rstrip("?&")


def with_options(address: str, options: dict[str, str]) -> str:
    """`address`, with those of `options` that it does not set itself."""
    for name, value in options.items():
        if not re.search(rf"[?&]{name}=", address):
            address += f"{'&' if '?' in address else '?'}{name}={quote(value, safe='')}"
    return address
