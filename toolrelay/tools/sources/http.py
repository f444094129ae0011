"""Tools that are HTTP services."""

import codecs
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from email.message import Message
from functools import cache
from http import HTTPStatus
from itertools import starmap
from ssl import SSLContext
from typing import Any, Unpack
from urllib.parse import urlsplit

from ...errors import ToolDefinitionError
from ...jsontext import dumps
from ...net.certificates import certificate_error
from ...net.hosts import is_this_machine
from ...records import CallStatus, Policy
from ...store.media_types import START_BYTES, known_by_bytes
from ..context import ToolContext
from ..definition import Tool, tool
from ..errors import CutOff, ResultTooLarge, Retry, ToolError
from ..execution.plain import encodable
from ..files import File
from ..options import Options
from .credentials import hide_credentials, keys_in_path
from .files import file_of
from .statuses import describe_refusal, error_for_status

MAX_RESPONSE_BYTES = 16 * 2**20
CONNECT_SECONDS = 10
_TEXT_TYPE = re.compile(r"text/.*|.*[/+-](nd)?(json|xml|yaml|javascript)")


def http_tool(
    *,
    name: str,
    url: str,
    parameters: dict[str, Any],
    description: str | None = None,
    headers: Mapping[str, str] | None = None,
    **options: Unpack[Options],
) -> Tool[..., Any]:
    """A tool that POSTs its arguments to `url` as JSON, and whose result is the response.

    Args:
        parameters: The JSON Schema of the arguments.
        description: By default, that of the schema.
        headers: Sent with each request, beside `Idempotency-Key` and the trace context.
        options: Those of `tool`. With `deferred`, the service may answer 202, and post the result
            later to the URL in the header `X-Toolrelay-Completion-Url`.
    """
    fixed = dict(headers or {})
    for flaw in filter(None, [flaw_in_url(url), *starmap(flaw_in_header, fixed.items())]):
        raise ToolDefinitionError(f"Tool {name!r}: {flaw}")
    if "session" in dict(options):
        raise ToolDefinitionError(
            f"Tool {name!r}: an http_tool cannot use a session. Drop it, or write a function."
        )
    hide_credentials(fixed, url)
    timeout = options.get("timeout", Policy().timeout)
    deferred = options.get("deferred")

    async def post(toolrelay_context: ToolContext, **arguments: Any) -> Any:
        own = {"Idempotency-Key": toolrelay_context.idempotency_key}
        if deferred:
            own["X-Toolrelay-Completion-Url"] = toolrelay_context.completion_url
        status, result = await _post(url, {**fixed, **own}, arguments, timeout)
        if deferred and status == HTTPStatus.ACCEPTED:
            return None
        # A deferred tool that returned None would wait for a job that nobody started.
        return f"Done (HTTP {status})." if deferred and result is None else result

    if description is None and isinstance(parameters, dict):
        description = parameters.get("description")
    return tool(post, name=name, description=description, parameters=parameters, **options)


def flaw_in_url(url: str) -> str | None:
    """Neither this nor the next quotes its value, which may hold a secret."""
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except (AttributeError, ValueError):
        usable = False
    if usable and not re.search(r"[\x00-\x20]", url):
        return None
    return "url must be like https://host/path."


def flaw_in_header(name: str, value: object) -> str | None:
    if (
        re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII)
        and isinstance(value, str)
        and re.fullmatch(r"([!-~]([ -~]*[!-~])?)?", value)
    ):
        return None
    return (
        f"the header {name!r} must have a plain name, and a value of printable ASCII with no "
        "space or line break around it."
    )


async def _post(
    url: str, headers: dict[str, str], arguments: dict[str, Any], timeout: float
) -> tuple[int, Any]:
    # Slow to import, and most workers have no such tool.
    import httpx2
    from opentelemetry.propagate import inject

    sent = httpx2.Headers({"Content-Type": "application/json", "Accept-Encoding": "identity"})
    sent.update(headers)
    inject(sent)
    # Give up connecting before the attempt's deadline, past which the call would be in doubt.
    limits = httpx2.Timeout(timeout, connect=min(CONNECT_SECONDS, timeout / 2))
    proxied = not is_this_machine(urlsplit(url).hostname or "")
    body, response = bytearray(), None
    try:
        # A new connection each time: a pooled one that the service has just closed looks the
        # same as one that broke after the request arrived, and would put the call in doubt.
        async with (
            httpx2.AsyncClient(
                verify=shared_tls(), timeout=limits, follow_redirects=False, trust_env=proxied
            ) as client,
            client.stream("POST", url, content=dumps(arguments), headers=sent) as response,
        ):
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > MAX_RESPONSE_BYTES:
                    if response.is_success:
                        raise ResultTooLarge(MAX_RESPONSE_BYTES)
                    break
    except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
        why = certificate_error(error) or str(error) or "It took too long."
        raise Retry(f"Could not connect to the service. {why}") from None
    except (
        httpx2.TimeoutException,
        httpx2.NetworkError,
        httpx2.RemoteProtocolError,
        httpx2.DecodingError,
    ) as error:
        # A refusal is still one without the rest of its body.
        if response is None or not response.is_client_error:
            if isinstance(error, httpx2.TimeoutException):
                late = f"The service did not answer within {timeout:g} s."
                raise CutOff(CallStatus.TIMED_OUT, "timeout", late) from None
            raise _broken(type(error).__name__) from None
    charset = response.encoding or "utf-8"
    if not response.is_success:
        text = keys_in_path(url).hide(body.decode(charset, errors="replace"))
    elif isinstance(read := _text_or_file(bytes(body), response.headers, charset), File):
        return response.status_code, read
    else:
        text = read
    return response.status_code, _read_response(response.status_code, response.headers, text)


@cache
def shared_tls() -> SSLContext:
    import httpx2

    return httpx2.create_ssl_context()


def _text_or_file(body: bytes, headers: Mapping[str, str], charset: str) -> str | File:
    """Decoding a file would destroy it. Many frameworks give every type a charset."""
    media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
    if body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        charset = "utf-16"
    with suppress(LookupError, ValueError):
        text = body.decode(charset, errors="surrogateescape").removeprefix("\ufeff")
        signs = ("\0" in text, encodable(text) != text)
        is_binary = all(signs) if _TEXT_TYPE.fullmatch(media_type) else any(signs)
        if not (is_binary or known_by_bytes(body[:START_BYTES])):
            return text
    described = Message()
    described["content-disposition"] = headers.get("content-disposition", "")
    return file_of(body, media_type, described.get_filename() or "")


def _read_response(status: int, headers: Mapping[str, str], text: str) -> Any:
    if error := error_for_status("The service", status, headers, text.strip()):
        raise error
    if status >= 400:
        raise ToolError(describe_refusal(status, text.strip()))
    if text and headers.get("content-type", "").partition(";")[0].strip().lower().endswith("json"):
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            # With neither header, a body ends when the connection does, even if that broke.
            has_known_end = "content-length" in headers or "transfer-encoding" in headers
            if not has_known_end and text.lstrip().startswith(("{", "[")):
                raise _broken("its JSON is incomplete") from None
            # Otherwise the work is done, so the model is better off with the text than a failure.
    return text or f"Done (HTTP {status})."


def _broken(how: str) -> CutOff:
    message = f"The connection broke after the request was sent ({how})."
    return CutOff(CallStatus.LOST, "connection_lost", message)
