"""What every request passes, whichever route or mount it is for."""

import traceback
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import urlsplit

import structlog
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolrelay.completion_tokens import PATH as COMPLETIONS_PATH
from toolrelay.config.settings import Settings

from .problems import Refusal

log = structlog.get_logger()

# Whatever checks a container's health calls it by an address of its own choosing.
_PROBES = ("/healthz", "/readyz")
UPLOAD_PATH = "/v1/files"
"""Its body has a limit of its own."""


class ResponseInterrupted(Exception):
    """A body that has begun cannot be finished. Its client will see a broken connection."""


class RequestGuard:
    """Refuses requests from strangers, limits bodies, and turns bugs into 500.

    Without keys, a stranger is a request from another machine, also one that a local proxy marks
    with `X-Forwarded-For`. So is a `Host` other than `localhost` or a loopback address, and an
    `Origin` other than the orchestrator's own. TOOLRELAY_ALLOW_ANONYMOUS lets in other machines,
    and any IP address as `Host`. `/mcp` refuses a foreign `Origin` with keys too.
    """

    def __init__(self, app: ASGIApp, *, settings: Settings, keyless: bool) -> None:
        self._app = app
        self._keyless = keyless
        self._any_peer = settings.allow_anonymous
        self._allowed = {_hostname(host) for host in settings.allowed_hosts} - {""}
        self._max_bytes = settings.max_body_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        answering = False

        async def watched(message: Message) -> None:
            nonlocal answering
            answering = True
            await send(message)

        try:
            headers = Headers(scope=scope)
            # A job is usually on another machine, and has a token in place of a key.
            is_report = scope["path"].startswith(COMPLETIONS_PATH)
            is_open = is_report or scope["path"] in _PROBES
            if self._keyless and not is_open:
                self._refuse_foreign(scope["client"][0], headers)
            elif scope["path"].rstrip("/") == "/mcp":  # MCP demands this with keys too.
                self._refuse_foreign_origin(headers)
            if scope["path"] != UPLOAD_PATH:
                # A report is refused by its route, which puts that in its call's trace.
                if is_report or (length := headers.get("content-length")) is None:
                    receive = self._counted(receive)
                elif int(length) > self._max_bytes:
                    raise self._too_large()
            await self._app(scope, receive, watched)
            return
        except ResponseInterrupted as error:
            log.warning("response.interrupted", path=scope["path"], why=str(error))
            return
        except ClientDisconnect:
            return
        except Refusal as refused:
            refusal = refused
        except Exception as error:
            _log_failure(scope, error)
            refusal = Refusal(500, "internal_error", "The orchestrator failed: see its log.")
        if not answering:
            await refusal.response(scope["path"])(scope, receive, send)

    def _refuse_foreign(self, peer: str, headers: Headers) -> None:
        if not self._any_peer and not is_loopback(peer):
            raise Refusal(
                403,
                "foreign_peer",
                "Without keys, this orchestrator serves only its own machine: set "
                "TOOLRELAY_API_KEY, TOOLRELAY_KEYS_FILE or TOOLRELAY_ALLOW_ANONYMOUS.",
            )
        if not self._is_ours(_hostname(headers.get("host", ""))):
            raise Refusal(
                403,
                "foreign_host",
                "Without keys, this orchestrator answers only to local names: add this Host to "
                "TOOLRELAY_ALLOWED_HOSTS, or turn keys on.",
            )
        self._refuse_foreign_origin(headers)

    def _refuse_foreign_origin(self, headers: Headers) -> None:
        origin, host = headers.get("origin"), headers.get("host", "")
        same_origin = (None, f"http://{host}", f"https://{host}")
        if origin not in same_origin and _hostname(origin or "") not in self._allowed:
            raise Refusal(
                403,
                "foreign_origin",
                "This request came from a page on another site. If you trust that site, add the "
                "host name of its Origin to TOOLRELAY_ALLOWED_HOSTS.",
            )

    def _is_ours(self, name: str) -> bool:
        if name == "localhost" or name in self._allowed:
            return True
        # A web page can point its own name at us, but it cannot be served from our address.
        return _address(name) is not None if self._any_peer else is_loopback(name)

    def _counted(self, receive: Receive) -> Receive:
        total = 0

        async def counted() -> Message:
            nonlocal total
            message = await receive()
            total += len(message.get("body", b""))
            if total > self._max_bytes:
                raise self._too_large()
            return message

        return counted

    def _too_large(self) -> Refusal:
        detail = f"The body is over {self._max_bytes} bytes, which is TOOLRELAY_MAX_BODY_BYTES."
        return Refusal(413, "too_large", detail)


def is_loopback(host: str) -> bool:
    return host == "127.0.0.1" or ((address := _address(host)) is not None and address.is_loopback)


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return address.ipv4_mapped or address if isinstance(address, IPv6Address) else address


def _hostname(host_or_url: str) -> str:
    try:
        return urlsplit(host_or_url if "://" in host_or_url else f"//{host_or_url}").hostname or ""
    except ValueError:
        return ""


def _log_failure(scope: Scope, error: Exception) -> None:
    # These kinds quote the value that they choked on, which may be a context value.
    quotes_values = isinstance(error, ValueError | LookupError | ExceptionGroup)
    log.error(
        "request.failed",
        method=scope["method"],
        path=scope["path"],
        error_type=type(error).__name__,
        message=None if quotes_values else str(error),
        frames="".join(traceback.format_tb(error.__traceback__)),
    )
