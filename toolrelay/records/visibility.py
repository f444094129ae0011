"""What is left of a call for anyone but an operator."""

from .calls import CUT_OFF, FAILURES, Call, ErrorInfo

_FOR_OPERATORS = "A key with the `operate` scope can read the error's message."
_MAX_CONTENT_CHARS = 1_000


def without_exception(call: Call) -> Call:
    """The call without its traceback, and without an exception's message.

    Either can quote anything that the worker knows. The error keeps its type, and its message
    becomes what the model was told.
    """
    error = call.error
    if error and _may_quote_exception(call, error):
        message = f"{(call.content or '')[:_MAX_CONTENT_CHARS]} {_FOR_OPERATORS}".strip()
        error = ErrorInfo(type=error.type, message=message)
    elif call.traceback is None:
        return call
    return call.model_copy(update={"traceback": None, "error": error})


def _may_quote_exception(call: Call, error: ErrorInfo) -> bool:
    """This goes by what every release has stored, so it holds for archived calls too."""
    if call.status in CUT_OFF and error.type.islower():
        return False  # Such as `connection_lost`, which has a traceback and our own message.
    if call.traceback is not None or error.type == "file_not_fetched":
        return True
    # A repeat has a copy of the first call's error, without its traceback.
    is_copy = call.duplicate_of is not None and error.type != "already_done"
    return is_copy and call.status in FAILURES
