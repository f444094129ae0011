"""What the ledger knows of each model."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, model_validator

from ..records import ErrorInfo


class ModelState(BaseModel):
    """A model that is failing, or that runs wait for."""

    name: str
    waiting: int
    """The parked runs that name it."""
    error: ErrorInfo | None = None
    since: datetime | None = None
    """When it began to fail."""
    probe_at: int | None = None

    @model_validator(mode="before")
    @classmethod
    def _name_the_run(cls, breaker: dict[str, Any]) -> dict[str, Any]:
        """The server's message may quote a prompt, so it stays with the run that got it."""
        if not (error := breaker.get("error")):
            return breaker
        kind, run_id = error["type"], breaker.get("last_run")
        message = f"Its last error was {kind}: `toolrelay trace {run_id}` shows the message."
        return {**breaker, "error": {"type": kind, "message": message}}

    @property
    def down(self) -> bool:
        return self.probe_at is not None or bool(self.error and self.waiting)
