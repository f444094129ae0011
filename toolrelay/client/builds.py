"""Builds, and overruling what the fleet has decided about a build or a worker."""

from pydantic import BaseModel

from ..records import BuildInfo, WorkerInfo
from .link import Link, Operation, segment


class _Builds(BaseModel):
    builds: list[BuildInfo]


def builds(link: Link) -> Operation[list[BuildInfo]]:
    """The builds that have a worker, newest first."""
    return (yield from link.get(_Builds, "/v1/builds")).builds


def promote_build(link: Link, name: str) -> Operation[BuildInfo]:
    """Make a build active, and keep it so whatever it fails."""
    return link.post(BuildInfo, f"/v1/builds/{segment(name)}/promote")


def withdraw_build(link: Link, name: str) -> Operation[BuildInfo]:
    """Give a build no calls that another build can take."""
    return link.post(BuildInfo, f"/v1/builds/{segment(name)}/withdraw")


def readmit_worker(link: Link, name: str) -> Operation[WorkerInfo]:
    """Give an ejected worker its calls again. It is not ejected for the next ten minutes."""
    return link.post(WorkerInfo, f"/v1/workers/{segment(name)}/readmit")
