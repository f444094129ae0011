"""The base of every error that is meant for a person to read."""


class ToolrelayError(Exception):
    """Says what is wrong and how to mend it. Commands print it without a traceback."""


class ToolDefinitionError(ToolrelayError):
    """A mistake in how a tool is defined."""


class InvalidArguments(ToolrelayError):
    """Its text tells the model how to mend the call. `summary` quotes no value."""

    def __init__(self, text: str, *, summary: str) -> None:
        super().__init__(text)
        self.summary = summary


class Unavailable(ToolrelayError):
    """Redis, the store or the database did not answer. Whether it acted is unknown."""


class Outdated(ToolrelayError):
    """The ledger has changed in a way that this process cannot work with."""
