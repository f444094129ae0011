"""The ASGI application."""

from importlib.metadata import version

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from toolrelay.config.settings import Settings
from toolrelay.errors import ToolrelayError

from ..service.service import Service
from . import chat, dashboard, mcp
from .api import (
    alerts,
    builds,
    calls,
    completions,
    customers,
    error_groups,
    events,
    explorer,
    files,
    fleet,
    metrics,
    probes,
    runs,
    tools,
)
from .auth.keys import Keyring
from .document import OVERVIEW
from .middleware import RequestGuard
from .problems import answer_with_problem

# Matched in this order, so the busiest come first.
_ROUTERS = (
    runs.router,
    events.router,
    chat.router,
    mcp.router,
    calls.router,
    completions.router,
    completions.token_router,
    files.router,
    customers.router,
    tools.router,
    error_groups.router,
    fleet.router,
    alerts.router,
    builds.router,
    metrics.router,
    probes.router,
    explorer.router,
    dashboard.router,
)


def create_app(settings: Settings, service: Service, keyring: Keyring) -> FastAPI:
    """Routes find all three on `request.app.state`."""
    app = FastAPI(
        title="toolrelay",
        summary="Run a language model's tool calls on a fleet of Celery workers.",
        description=OVERVIEW,
        version=version("toolrelay"),
        openapi_url=None,
        generate_unique_id_function=lambda route: route.name,
        # FastAPI's own records would carry exception messages, and so what callers sent.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.settings = settings
    app.state.service = service
    app.state.keyring = keyring
    app.add_middleware(RequestGuard, settings=settings, keyless=not keyring.keys)
    for kind in (HTTPException, RequestValidationError, ToolrelayError):
        app.add_exception_handler(kind, answer_with_problem)
    app.add_exception_handler(404, dashboard.answer_not_found)
    for router in _ROUTERS:
        app.include_router(router)
    return app
