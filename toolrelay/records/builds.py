"""The builds that workers run, and the workers that are set aside."""

from datetime import datetime

from pydantic import BaseModel, Field

from .enums import OpenEnum


class BuildState(OpenEnum):
    TRIAL = "trial"
    ACTIVE = "active"
    WITHDRAWN = "withdrawn"


class BuildInfo(BaseModel):
    """A build that has a live worker."""

    name: str
    state: BuildState
    workers: int
    reason: str | None = Field(default=None, description="Why it is in this state.")
    since: datetime = Field(description="When it got this state.")
    tool: str | None = Field(default=None, description="Whose failures had it withdrawn.")


class Deploy(BaseModel):
    """The moment when a build got its first worker."""

    build: str
    at: datetime
    queues: list[str]


class Ejection(BaseModel):
    """Why a worker gets no calls of one tool, apart from probes."""

    tool: str
    since: datetime
    reason: str
