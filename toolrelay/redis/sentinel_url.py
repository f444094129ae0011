"""Reads `redis+sentinel://[USER:PASSWORD@]HOST:PORT,HOST:PORT/NAME[/DB][?OPTIONS]`."""

import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, quote, unquote, urlencode

from ..errors import ToolrelayError

_IS_SENTINEL = re.compile(r"rediss?\+sentinel:")
_URL = re.compile(
    r"(?P<scheme>rediss?)\+sentinel://(?P<login>[^/?#]*@)?(?P<hosts>[^/?#@]+)"
    r"/(?P<name>[^/?#@]+)(?:/(?P<db>\d*))?(?:\?(?P<query>[^#]*))?"
)
_HOST = re.compile(r"([\w.-]+|\[[\da-fA-F:]+\])(?::(\d{1,5}))?")
_USUAL_PORT = 26379


@dataclass(frozen=True, slots=True)
class SentinelUrl:
    name: str
    """What the sentinels call this primary."""
    sentinels: dict[str, str] = field(repr=False)
    """Each sentinel's `host:port`, and its plain URL."""
    _around: tuple[str, str] = field(repr=False)

    def of_server(self, address: str) -> str:
        """The plain URL of the primary, or a replica, at this `host:port`."""
        return address.join(self._around)


def join_address(host: str, port: str | int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def read_sentinel_url(url: str) -> SentinelUrl | None:
    """None for a plain URL."""
    if not _IS_SENTINEL.match(url):
        return None
    found = _URL.fullmatch(url)
    hosts = [_HOST.fullmatch(host.strip()) for host in found["hosts"].split(",")] if found else []
    if not found or not all(hosts):
        raise ToolrelayError(
            "TOOLRELAY_REDIS_URL is not usable: write it as "
            "redis+sentinel://:PASSWORD@HOST:26379,HOST:26379/NAME/0, with special characters in "
            "the password percent-encoded."
        )
    # A + in a password is a +, as it is before the @.
    options = dict(parse_qsl((found["query"] or "").replace("+", "%2B")))
    user, password = (quote(options.pop(f"sentinel_{n}", ""), "") for n in ("username", "password"))
    start, query = f"{found['scheme']}://", urlencode(options)
    login = f"{user}:{password}@" if password else ""
    addresses = [f"{host[1]}:{host[2] or _USUAL_PORT}" for host in hosts if host]
    return SentinelUrl(
        unquote(found["name"]),
        {address: f"{start}{login}{address}?{query}" for address in addresses},
        (start + (found["login"] or ""), f"/{found['db'] or 0}?{query}"),
    )
