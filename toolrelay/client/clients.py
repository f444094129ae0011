"""The two clients: both perform the same operations, one blocking and one with asyncio."""

import asyncio
import functools
import inspect
import ssl
import time
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, get_args

import httpx2

from ..records import Event
from . import builds as build_routes
from . import completions, customers, decisions, files, monitoring, routes, running
from .event_stream import MAX_EVENT_BYTES, EventStream
from .link import Link, Operation, Send

P = ParamSpec("P")
T = TypeVar("T")

# Each waiting run holds a connection, so with a cap one run would wait for another to end.
# Idle ones are dropped before the 5 s after which many servers close them under a request.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=128, keepalive_expiry=4)


def _http_options(link: Link) -> dict[str, Any]:
    if not link.is_local:
        return {"limits": _LIMITS}
    # `trust_env=False` keeps a proxy away from this machine's addresses. It would also ignore
    # SSL_CERT_FILE, so the TLS context is made here. Plain HTTP gets one that trusts nobody,
    # because loading the authorities' certificates is most of the cost of making a client.
    secure = link.address.startswith("https:")
    tls = httpx2.create_ssl_context() if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return {"limits": _LIMITS, "trust_env": False, "verify": tls}


def _signature_as_method(operation: Callable[..., object]) -> inspect.Signature:
    """For `help()` and mocks: `self` in place of the link, and what the operation ends with."""
    signature = inspect.signature(operation)
    link, *others = signature.parameters.values()
    return signature.replace(
        parameters=[inspect.Parameter("self", link.kind), *others],
        return_annotation=get_args(signature.return_annotation)[-1],
    )


def _blocking(
    operation: Callable[Concatenate[Link, P], Operation[T]],
) -> Callable[Concatenate["Client", P], T]:
    @functools.wraps(operation)
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._perform(operation(self._link, *args, **kwargs))

    vars(method)["__signature__"] = _signature_as_method(operation)
    return method


def _awaitable(
    operation: Callable[Concatenate[Link, P], Operation[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @functools.wraps(operation)
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._perform(operation(self._link, *args, **kwargs))

    vars(method)["__signature__"] = _signature_as_method(operation)
    return method


class Client:
    """Talks to an orchestrator. Threads may share one.

    Args:
        url: By default `TOOLRELAY_URL`.
        api_key: By default `TOOLRELAY_API_KEY`.
        timeout: Seconds to wait for an answer, beyond the time that a long poll asks for.
        max_retries: How often to repeat a request after no answer, 429, 502, 503 or 504.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        api_key: str | None = None,
        timeout: float = 30,
        max_retries: int = 7,
    ) -> None:
        self._link = Link(url, api_key, timeout, max_retries)
        self._http = httpx2.Client(**_http_options(self._link))

    @property
    def url(self) -> str:
        return self._link.address

    run = _blocking(running.run)
    start = _blocking(running.start)
    wait = _blocking(running.wait)
    call_tools = _blocking(running.call_tools)
    send_message = _blocking(running.send_message)
    fork = _blocking(running.fork)
    get_model_request = _blocking(routes.get_model_request)
    get_run = _blocking(routes.get_run)
    runs = _blocking(routes.runs)
    trace = _blocking(routes.trace)
    cancel_run = _blocking(routes.cancel_run)
    set_secrets = _blocking(routes.set_secrets)
    get_call = _blocking(routes.get_call)
    calls = _blocking(routes.calls)
    approve = _blocking(decisions.approve)
    deny = _blocking(decisions.deny)
    answer = _blocking(completions.answer)
    complete = _blocking(completions.complete)
    cancel_call = _blocking(routes.cancel_call)
    retry = _blocking(routes.retry)
    retry_failed = _blocking(routes.retry_failed)
    resolve = _blocking(routes.resolve)
    upload_file = _blocking(files.upload_file)
    get_file = _blocking(files.get_file)
    download_file = _blocking(files.download_file)
    usage = _blocking(customers.usage)
    audit = _blocking(customers.audit)
    erase = _blocking(customers.erase)
    get_erasure = _blocking(customers.get_erasure)
    tools = _blocking(routes.tools)
    definitions = _blocking(routes.definitions)
    pause = _blocking(routes.pause)
    resume = _blocking(routes.resume)
    stats = _blocking(routes.stats)
    error_groups = _blocking(monitoring.error_groups)
    get_error_group = _blocking(monitoring.get_error_group)
    queues = _blocking(routes.queues)
    get_queue = _blocking(routes.get_queue)
    forget_queue = _blocking(routes.forget_queue)
    workers = _blocking(routes.workers)
    drain_worker = _blocking(routes.drain_worker)
    sessions = _blocking(routes.sessions)
    readmit_worker = _blocking(build_routes.readmit_worker)
    builds = _blocking(build_routes.builds)
    promote_build = _blocking(build_routes.promote_build)
    withdraw_build = _blocking(build_routes.withdraw_build)
    alerts = _blocking(monitoring.alerts)
    send_test_alert = _blocking(monitoring.send_test_alert)
    doctor = _blocking(routes.doctor)

    def events(self, run_id: str, *, after: int = 0) -> Generator[Event, None, None]:
        """Yield each event after the one with this id, until the run and its calls have ended."""
        stream = EventStream(self._link, run_id, after)
        while response := self._perform(stream.connect()):
            try:
                for frame in httpx2.EventSource(response, max_event_size=MAX_EVENT_BYTES):
                    if frame.data:
                        yield stream.read(frame)
            except httpx2.RequestError as cause:
                stream.ended(cause)
            else:
                stream.ended(None)
            finally:
                response.close()

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _perform(self, operation: Operation[T]) -> T:
        try:
            send = next(operation)
            while True:
                send = operation.send(self._send(send))
        except StopIteration as end:
            result: T = end.value
            return result

    def _send(self, send: Send) -> httpx2.Response | httpx2.RequestError:
        if send.delay:
            time.sleep(send.delay)
        try:
            response = self._http.send(send.request, stream=send.stream)
            if response.status_code != httpx2.codes.OK:
                response.read()
        except httpx2.RequestError as error:
            return error
        return response


class AsyncClient:
    """`Client` for asyncio, with the same arguments and methods. Tasks may share one."""

    def __init__(
        self,
        url: str | None = None,
        *,
        api_key: str | None = None,
        timeout: float = 30,
        max_retries: int = 7,
    ) -> None:
        self._link = Link(url, api_key, timeout, max_retries)
        self._http = httpx2.AsyncClient(**_http_options(self._link))

    @property
    def url(self) -> str:
        return self._link.address

    run = _awaitable(running.run)
    start = _awaitable(running.start)
    wait = _awaitable(running.wait)
    call_tools = _awaitable(running.call_tools)
    send_message = _awaitable(running.send_message)
    fork = _awaitable(running.fork)
    get_model_request = _awaitable(routes.get_model_request)
    get_run = _awaitable(routes.get_run)
    runs = _awaitable(routes.runs)
    trace = _awaitable(routes.trace)
    cancel_run = _awaitable(routes.cancel_run)
    set_secrets = _awaitable(routes.set_secrets)
    get_call = _awaitable(routes.get_call)
    calls = _awaitable(routes.calls)
    approve = _awaitable(decisions.approve)
    deny = _awaitable(decisions.deny)
    answer = _awaitable(completions.answer)
    complete = _awaitable(completions.complete)
    cancel_call = _awaitable(routes.cancel_call)
    retry = _awaitable(routes.retry)
    retry_failed = _awaitable(routes.retry_failed)
    resolve = _awaitable(routes.resolve)
    upload_file = _awaitable(files.upload_file)
    get_file = _awaitable(files.get_file)
    download_file = _awaitable(files.download_file)
    usage = _awaitable(customers.usage)
    audit = _awaitable(customers.audit)
    erase = _awaitable(customers.erase)
    get_erasure = _awaitable(customers.get_erasure)
    tools = _awaitable(routes.tools)
    definitions = _awaitable(routes.definitions)
    pause = _awaitable(routes.pause)
    resume = _awaitable(routes.resume)
    stats = _awaitable(routes.stats)
    error_groups = _awaitable(monitoring.error_groups)
    get_error_group = _awaitable(monitoring.get_error_group)
    queues = _awaitable(routes.queues)
    get_queue = _awaitable(routes.get_queue)
    forget_queue = _awaitable(routes.forget_queue)
    workers = _awaitable(routes.workers)
    drain_worker = _awaitable(routes.drain_worker)
    sessions = _awaitable(routes.sessions)
    readmit_worker = _awaitable(build_routes.readmit_worker)
    builds = _awaitable(build_routes.builds)
    promote_build = _awaitable(build_routes.promote_build)
    withdraw_build = _awaitable(build_routes.withdraw_build)
    alerts = _awaitable(monitoring.alerts)
    send_test_alert = _awaitable(monitoring.send_test_alert)
    doctor = _awaitable(routes.doctor)

    async def events(self, run_id: str, *, after: int = 0) -> AsyncGenerator[Event, None]:
        """Yield each event after the one with this id, until the run and its calls have ended."""
        stream = EventStream(self._link, run_id, after)
        while response := await self._perform(stream.connect()):
            try:
                async for frame in httpx2.EventSource(response, max_event_size=MAX_EVENT_BYTES):
                    if frame.data:
                        yield stream.read(frame)
            except httpx2.RequestError as cause:
                stream.ended(cause)
            else:
                stream.ended(None)
            finally:
                await response.aclose()

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _perform(self, operation: Operation[T]) -> T:
        try:
            send = next(operation)
            while True:
                send = operation.send(await self._send(send))
        except StopIteration as end:
            result: T = end.value
            return result

    async def _send(self, send: Send) -> httpx2.Response | httpx2.RequestError:
        if send.delay:
            await asyncio.sleep(send.delay)
        try:
            response = await self._http.send(send.request, stream=send.stream)
            if response.status_code != httpx2.codes.OK:
                await response.aread()
        except httpx2.RequestError as error:
            return error
        return response
