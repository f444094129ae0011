"""What every page's request goes through: who is asking, from where, and how it is refused."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException

from toolrelay.errors import ToolrelayError
from toolrelay.records import CallStatus
from toolrelay.records.filters import CallFilter

from ...offload import offload
from ...service.caller import READERS, Caller, Operation, scopes_for
from ..auth.access import KeyedRequest, authorize
from ..auth.keys import Keyring
from ..problems import Refusal, answer_with_problem, refusal_for
from . import session
from .rendering import render

_MAX_BADGE = 9
_MAX_FORM_FIELDS = 2000


class PageRequest(KeyedRequest):
    """What the endpoints of a `page_router` take in place of `Request`."""

    def require(self, operation: Operation) -> None:
        """Refuse now a caller whom the service would refuse later."""
        self.caller.check_scope(*scopes_for(operation))

    async def form(self, **_: object) -> FormData:  # type: ignore[override]
        """FastAPI calls this. Starlette's own would decode megabytes on the event loop."""
        body = await self.body()
        fields = partial(parse_qsl, keep_blank_values=True, max_num_fields=_MAX_FORM_FIELDS)
        pairs = await offload(lambda: fields(body.decode()), size=len(body))
        return FormData([*pairs])

    async def render(self, template: str, status: int = 200, **values: object) -> Response:
        calls, caller = self.service.calls, self.caller
        pages = await asyncio.gather(
            calls.page(
                caller, CallFilter(status=CallStatus.AWAITING_APPROVAL, limit=_MAX_BADGE + 1)
            ),
            calls.page(caller, CallFilter(status=CallStatus.AWAITING_INPUT, limit=_MAX_BADGE + 1)),
            calls.page(caller, CallFilter(in_doubt=True, limit=_MAX_BADGE + 1)),
        )
        waiting = sum(len(page.calls) for page in pages)
        badge = f"{_MAX_BADGE}+" if waiting > _MAX_BADGE else waiting
        # A run may have thousands of calls and messages to show.
        return await offload(
            lambda: render(self, template, status, caller=caller, inbox_badge=badge, **values)
        )


def _identify(request: Request) -> Caller:
    keyring: Keyring = request.app.state.keyring
    cookie = session.find_cookie("; ".join(request.headers.getlist("cookie")))
    signed_in = session.bearer_of(cookie, keyring.keys, time.time()) if cookie else None
    return signed_in or authorize(request, *READERS)


def _refuse(request: Request, refusal: Refusal, caller: Caller | None) -> Response:
    if refusal.status_code == 401:
        here = request.url.path + (f"?{request.url.query}" if request.url.query else "")
        response = render(request, "sign_in.html", 401, back=here * (request.method == "GET"))
    else:
        problem = refusal.problem
        retry = request.method == "GET"
        response = render(
            request, "problem.html", problem.status, caller=caller, problem=problem, retry=retry
        )
    response.headers.update(refusal.headers or {})
    return response


class _PageRoute(APIRoute):
    """Not a dependency, because FastAPI reads and parses a form before it solves those."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        public = self.path in ("/sign-in", "/sign-out")

        async def guarded(plain: Request) -> Response:
            request, caller = PageRequest(plain.scope, plain.receive), None
            try:
                if not public:
                    request.caller = caller = _identify(request)
                if request.method != "GET" and not session.is_same_origin(request.headers):
                    detail = "This did not come from the dashboard's own page, so nothing was done."
                    raise Refusal(403, "foreign_origin", detail)
                return await handle(request)
            except (HTTPException, RequestValidationError, ToolrelayError) as error:
                return _refuse(request, refusal_for(error), caller)

        return guarded


async def answer_not_found(request: Request, error: Exception) -> Response:
    """For a path that no route has: a page for a browser, and a problem for anyone else."""
    if "text/html" in request.headers.get("accept", "") and not request.url.path.startswith("/v1/"):
        return _refuse(request, Refusal(404, "not_found", "There is no page here."), None)
    return await answer_with_problem(request, error)


def page_router() -> APIRouter:
    """Any key may reach these routes. The service refuses what a key's scopes do not allow."""
    return APIRouter(route_class=_PageRoute)
