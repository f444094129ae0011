"""A project's worker containers, as Docker and the orchestrator see them together."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from ..client import Client
from ..errors import ToolrelayError
from ..records import WorkerInfo
from .docker import Compose, Container

Say = Callable[[str], None]
"""Shows one line of progress."""


def without_repeats(say: Say) -> Say:
    """For a state that is looked at again and again."""
    return lru_cache(maxsize=1)(say)


class Member(NamedTuple):
    container: Container
    worker: WorkerInfo | None
    """None while it starts, or if it cannot."""
    is_leaving: bool


class Fleet:
    def __init__(self) -> None:
        self.compose = Compose()
        if (url := self.compose.api_url()) is None:
            raise ToolrelayError(
                "This project's `proxy` service is not running: run `docker compose up -d` first."
            )
        self.client = Client(url)
        if named := [each.name for each in self.compose.worker_services() if each.option("--name")]:
            raise ToolrelayError(
                f"Remove --name from the command of {named[0]}. Each container needs a name of "
                "its own, which is also how its worker is found."
            )

    def members(self, service: str) -> list[Member]:
        """Oldest first. Containers that have stopped are removed."""
        # A worker that was killed stays listed for a while, beside the one that took its place.
        workers = sorted(self.client.workers(), key=lambda worker: worker.started_at)
        by_host = {worker.name.rpartition("-")[0]: worker for worker in workers}
        members = []
        for container in self.compose.containers(service):
            if container.has_stopped:
                self.compose.remove(container)
            else:
                worker = by_host.get(container.host)
                drains = worker is not None and worker.state == "draining"
                is_leaving = drains or self.compose.is_stopping(container)
                members.append(Member(container, worker, is_leaving))
        return members

    def staying(self, service: str) -> list[Member]:
        return [member for member in self.members(service) if not member.is_leaving]
