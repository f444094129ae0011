"""TCP keep-alive, since networks drop a connection that is silent while a model thinks."""

import socket
from functools import partial
from typing import Any

import aiohttp
import openai

_SECONDS = 60
_IDLE = getattr(socket, "TCP_KEEPIDLE", None) or socket.TCP_KEEPALIVE  # type: ignore[attr-defined]


class KeepAliveClient(openai.DefaultAioHttpClient):
    """The SDK's aiohttp transport takes `socket_options` and ignores them."""

    def _init_transport(self, *args: Any, **options: Any) -> Any:
        return _keeping_alive(super()._init_transport(*args, **options))

    def _init_proxy_transport(self, *args: Any, **options: Any) -> Any:
        return _keeping_alive(super()._init_proxy_transport(*args, **options))


def _keeping_alive(transport: Any) -> Any:
    transport.client = partial(_session, transport)
    return transport


def _session(transport: Any) -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(
        limit=transport.limits.max_connections,
        keepalive_timeout=transport.limits.keepalive_expiry,
        ssl=transport.ssl_context,
        socket_factory=_socket,
    )
    return aiohttp.ClientSession(connector=connector)


def _socket(address: aiohttp.AddrInfoType) -> socket.socket:
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option in (_IDLE, socket.TCP_KEEPINTVL):
        made.setsockopt(socket.IPPROTO_TCP, option, _SECONDS)
    return made
