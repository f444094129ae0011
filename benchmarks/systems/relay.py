"""toolrelay: one `POST /v1/runs?wait=` for each run."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from toolrelay import AsyncClient

from ..http_api import http_api
from ..workload import Ask
from .site import Job


@asynccontextmanager
async def connect(job: Job) -> AsyncIterator[Ask]:
    if not job.settings["python_client"]:
        async with http_api(job.address) as api:
            yield api.ask
        return

    async with AsyncClient(job.address, api_key="") as client:

        async def ask(question: str) -> str | None:
            return (await client.run(question, tools=["mirror"])).output

        yield ask
