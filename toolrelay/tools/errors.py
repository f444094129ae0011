"""What a tool raises."""

import math

from ..records import CallStatus


class ToolError(Exception):
    """The tool worked, did nothing, and tells the model why.

    Its text goes to the model. That of any other exception does not.
    """


class Retry(Exception):
    """Nothing happened, so try the call again, even if the tool is not idempotent.

    Args:
        message: The reason, for operators.
        after: Seconds to wait, in place of the usual backoff.
        pause_limit: Start no call of any tool under this tool's `limit` during that wait.
    """

    def __init__(
        self,
        message: str = "The tool asked to be tried again.",
        *,
        after: float | None = None,
        pause_limit: bool = False,
    ) -> None:
        if not isinstance(message, str):
            raise TypeError("Give the delay by name: Retry(after=seconds).")
        if after is not None and not (isinstance(after, int | float) and math.isfinite(after)):
            raise TypeError("Retry(after=...) takes a finite number of seconds.")
        if not isinstance(pause_limit, bool):
            raise TypeError("Retry(pause_limit=...) takes True or False. Give the time as after=.")
        super().__init__(message)
        self.after = None if after is None else max(0.0, after)
        self.pause_limit = pause_limit


class CutOff(Exception):
    """A tool lost touch with the work that it had handed on, which may or may not be done."""

    def __init__(self, status: CallStatus, error_type: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.error_type = error_type


class Failure(Exception):
    """A failure of which the model is told. If `final`, another attempt would not mend it."""

    def __init__(
        self,
        error_type: str,
        message: str,
        *,
        for_model: str,
        harmless: bool = False,
        final: bool = True,
    ) -> None:
        super().__init__(message)
        self.error_type = error_type
        self.for_model = for_model
        self.harmless = harmless
        self.final = final


class ResultTooLarge(Exception):
    """A tool did its work, and stopped reading the answer at `limit` bytes."""

    def __init__(self, limit: int) -> None:
        super().__init__(f"The result is over {limit:,} bytes.")
        self.limit = limit
