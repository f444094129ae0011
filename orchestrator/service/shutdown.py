"""How far this orchestrator has got with stopping, for the requests that wait on a run."""

import asyncio

from toolrelay.config.settings import Settings
from toolrelay.redis.signals import Signals

_MAX_GRACE_SECONDS = 20


class Shutdown:
    def __init__(self, settings: Settings, signals: Signals) -> None:
        self._signals = signals
        self.grace_seconds = min(2 * settings.lease_seconds, _MAX_GRACE_SECONDS)
        """How long chat and MCP requests may go on, since they cannot resume elsewhere."""
        self.begun = False
        self.grace_over = False

    def begin(self) -> None:
        """Answer the long polls and end the streams, so that callers move to another instance."""
        self.begun = True
        self._signals.wake_all()
        asyncio.get_running_loop().call_later(self.grace_seconds, self._end_grace)

    def _end_grace(self) -> None:
        self.grace_over = True
        self._signals.wake_all()
