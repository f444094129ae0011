"""The dashboard: pages rendered on the server, behind the API's own keys and scopes."""

from fastapi import APIRouter

from .pages import answer_not_found
from .routes import assets, calls, customers, fleet, monitoring, runs, signin, workers

__all__ = ["answer_not_found", "router"]

router = APIRouter(include_in_schema=False)
for _module in (fleet, workers, runs, calls, monitoring, customers, signin, assets):
    router.include_router(_module.router)
