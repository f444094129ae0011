"""What the ledger needs in order to choose a run's model, and what it knows of each model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from pydantic import BaseModel, model_validator

from ..config.models import ModelConfig
from ..records import ErrorInfo, read_rate
from .scripts import ms, present


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelPolicy:
    models: Mapping[str, ModelConfig] = field(default_factory=dict)
    """Those that may have limits or fallbacks."""
    retry_seconds: float = 300
    """How long a turn waits while all its models are down."""
    extend: bool = True
    """Whether it waits longer than that for a server that has named a later time."""

    def chain(self, name: str) -> list[str]:
        """The models that a run with this one may ask, in order."""
        return [name, *self.models[name].fallback] if name in self.models else [name]

    def encode(self) -> dict[str, object]:
        chains = {name: [*map(self._limits, self.chain(name))] for name in self.models}
        return {"chains": chains, "retry_for": ms(self.retry_seconds), "extend": self.extend}

    def _limits(self, name: str) -> dict[str, object]:
        model = self.models[name]
        rate, seconds = read_rate(model.rate_limit) if model.rate_limit else (None, None)
        return present(name=name, concurrency=model.max_concurrency, rate=rate, per=ms(seconds))


@dataclass(frozen=True, slots=True, kw_only=True)
class Failure:
    """One request that failed. Times are in seconds."""

    error: ErrorInfo
    outage: bool = False
    """The model is down or busy for every run, and not only for this one."""
    retry_after: float | None = None
    """The wait that the server asked for."""
    delay: float | None = None
    """Before this model may be asked again. None for never, in this turn."""
    stay: bool = False
    """The next request goes to this model too."""
    falls_back: bool = False
    """Another model may be asked at once."""

    @property
    def is_final(self) -> bool:
        return self.delay is None and not self.falls_back

    def encode(self) -> dict[str, object]:
        return present(
            error=dict(self.error),
            outage=self.outage,
            retry_after=ms(self.retry_after),
            delay=ms(self.delay),
            stay=self.stay,
            pause=0 if self.falls_back else ms(self.delay),
        )


class Tries(BaseModel):
    """What has become of a turn so far."""

    failed: dict[str, int] = {}
    spent: dict[str, bool] = {}
    """The models that are not to be asked again."""
    error: ErrorInfo | None = None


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
    def _name_the_run(cls, gate: dict[str, Any]) -> dict[str, Any]:
        """The server's message may quote a prompt, so it stays with the run that got it."""
        if not (error := gate.get("error")):
            return gate
        kind, run_id = error["type"], gate.get("last_run")
        message = f"Its last error was {kind}: `toolrelay trace {run_id}` shows the message."
        return {**gate, "error": {"type": kind, "message": message}}

    @property
    def down(self) -> bool:
        return self.probe_at is not None or bool(self.error and self.waiting)
