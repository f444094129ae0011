"""What the ledger needs in order to choose a run's model."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pydantic import BaseModel

from ..config.models import ModelConfig
from ..records import ErrorInfo, read_rate
from ..redis.scripts import ms, present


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
