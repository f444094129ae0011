"""The base of every error that is meant for a person to read."""


class ToolrelayError(Exception):
    """Says what is wrong and how to mend it. Commands print it without a traceback."""
