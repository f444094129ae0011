"""Turning what a tool returned or raised into an `Outcome`."""

import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

from ...jsontext import dumps
from ...records import CallStatus
from ...records.outcome import Asking, Delegation, Outcome
from ...redaction import Secrets
from ...text import cut_for_model, redact, redactor, shorten
from ..context import Private, secrets_of
from ..definition import Tool
from ..errors import CutOff, Failure, ResultTooLarge, Retry, ToolError
from ..files import Exchange, File
from ..questions import MAX_CHOICE_CHARS, MAX_QUESTION_CHARS, Question
from .plain import encodable
from .results import Presented, encode_result

MAX_MESSAGE_CHARS = 1_000
MAX_TRACEBACK_CHARS = 16_000
_MAX_WHOLE_CHARS = 1_000_000
_MAX_NOTES = 5
NO_TEXT = "(no output)"
"""In place of an empty result, since some servers refuse an empty tool message."""
CUT_OFF = "The tool was cut off before it answered."

# A traceback starts in the author's code, past the frames that only lead there.
_CALLERS = ("toolrelay.workers", "toolrelay.testing", "toolrelay.tools", "concurrent.futures")
_RETURN_LESS = "Return less, such as a link to the data"
_MAY_HAVE_HAPPENED = (
    "It had started, so it may have taken effect. Do not try it again unless the user asks you to."
)
_DID_RUN = "The tool ran, so do not call it again to repeat its effect."


def from_result(
    tool: Tool[..., Any],
    value: object,
    *,
    context: Private,
    max_bytes: int,
    exchange: Exchange,
) -> Outcome:
    """The outcome of a tool that returned. Runs the author's `render`, and never raises.

    If the outcome has files, `with_files_copied` must follow.
    """
    secrets = secrets_of(context)
    if handed_on := _handed_on(tool, value, secrets):
        return handed_on
    error_type, render = "result_not_serializable", tool._behaviour.render
    shown, note = encodable(value) if isinstance(value, str) else None, ""
    if isinstance(value, Presented):
        value, shown, note = value
    workspace = exchange.workspace
    limit = max(workspace.max_file_bytes, max_bytes) if workspace.has_store else max_bytes
    try:
        with exchange:
            try:
                # `render` must find an iterator unread, and may be there to hide a row's fields.
                result = encode_result(value, limit, strict=render is not None)
            except Exception:
                if render is None:
                    raise
                result = ""  # Such as an ORM's row, for which the rendered text stands.
            if result is None:
                return _too_large(limit, workspace.has_store)
            if render is None:
                content = result if shown is None else shown
            else:
                error_type = "render_failed"
                content = _render(render, value)
                if (result := result or encode_result(content, limit)) is None:
                    return _too_large(limit, workspace.has_store)
    except BaseException as error:
        return _unusable(error_type, "Its result could not be turned into text.", error, context)
    if isinstance(value, File) and exchange.left_out:
        return _too_large(workspace.max_file_bytes, workspace.has_store)

    # Before any cut, which could leave the start of a secret.
    clean = secrets.hide_in_json(result)
    whole, result, content = None, clean, clean if content is result else secrets.hide(content)
    if limit > max_bytes and len(result.encode()) > max_bytes:
        whole = exchange.add(_as_file(value, result, secrets))
        result = dumps(whole.as_result())
    files = tuple({info.id: info for info in exchange.returned.values()}.values())
    text = cut_for_model(content, tool._behaviour.max_result_chars, whole.id if whole else None)
    uncut = None
    if not tool.spec.return_direct:
        if len(content) > tool._behaviour.max_result_chars:
            is_text = isinstance(value, str) and content == value
            is_result = not whole and (content is result or is_text)
            uncut = "" if is_result else cut_for_model(content, _MAX_WHOLE_CHARS)
        # `render` or the cut may have left some out, and the model needs their ids.
        if unnamed := [str(file) for file in files if file.id not in text]:
            text += f"\n[Files: {'; '.join(unnamed)}]"
        text += _of_files_left_out(exchange, text, secrets)
        text = note + (text if text.strip() else NO_TEXT)
    return Outcome(
        status=CallStatus.SUCCEEDED,
        content=text,
        result=result,
        whole=uncut,
        files=files,
        has_note=bool(note),
    )


def _handed_on(tool: Tool[..., Any], value: object, secrets: Secrets) -> Outcome | None:
    """The outcome of a tool that leaves its call to a job, a person or a sub-agent."""
    going_on = partial(Outcome, status=CallStatus.SUCCEEDED, content="")
    if isinstance(value, Question):
        text = shorten(secrets.hide(value.text), MAX_QUESTION_CHARS)
        shown = map(secrets.hide, value.choices or ())
        choices = dict.fromkeys(shorten(each, MAX_CHOICE_CHARS) for each in shown)
        return going_on(question=Asking(text, tuple(choices) or None, value.timeout))
    if isinstance(value, Delegation):
        return going_on(child=value.model_copy(update={"task": secrets.hide(value.task)}))
    return going_on(deferred=True) if value is None and tool.spec.deferred else None


def with_files_copied(outcome: Outcome, exchange: Exchange, context: Private) -> Outcome:
    """This blocks for as long as it takes to copy the outcome's files to the workspace."""
    try:
        exchange.copy_returned()
    except OSError as error:
        return _unusable("file_not_kept", "Its files could not be kept.", error, context)
    return outcome


def _as_file(value: object, result: str, secrets: Secrets) -> File:
    if isinstance(value, str):
        return File(encodable(secrets.hide(value)).encode(), "result.txt")
    if isinstance(value, bytes | bytearray | memoryview):
        return File(secrets.hide_in_bytes(bytes(value)), "result")
    return File(result.encode(), "result.json")


def _of_files_left_out(exchange: Exchange, text: str, secrets: Secrets) -> str:
    """The notes that `render` or the cut kept from the model."""
    notes = [note for note in map(secrets.hide, exchange.left_out.values()) if note not in text]
    if len(notes) > _MAX_NOTES:
        notes[_MAX_NOTES:] = [f"[Left out: {len(notes) - _MAX_NOTES:,} more files]"]
    return "".join(f"\n{note}" for note in notes)


def _unusable(kind: str, why: str, error: BaseException, context: Private) -> Outcome:
    return Outcome(
        status=CallStatus.FAILED,
        content=f"{_DID_RUN} {why}",
        error_type=kind,
        error_message=_message(error, context),
        traceback=_traceback(error, context),
        final=True,
    )


def from_exception(
    tool: Tool[..., Any], error: BaseException, *, context: Private, began: bool = True
) -> Outcome:
    """The outcome of a tool that raised or, unless it `began`, of a hook or validator that did."""
    if isinstance(error, ResultTooLarge):
        return _not_kept(f"The result is over {error.limit:,} bytes. {_RETURN_LESS}.")
    error_type = shorten(type(error).__name__, 100)
    message = _message(error, context)
    if isinstance(error, ToolError):
        said = secrets_of(context).hide(_text(error))
        text = said or "The tool declined, and gave no reason."
        return Outcome(
            status=CallStatus.TOOL_ERROR,
            content=cut_for_model(text, tool._behaviour.max_result_chars),
            error_type=error_type,
            error_message=shorten(said or error_type, MAX_MESSAGE_CHARS),
        )

    if isinstance(error, Failure):
        told = cut_for_model(redact(error.for_model, context), tool._behaviour.max_result_chars)
        is_known = error.final or error.harmless or tool.spec.idempotent
        return Outcome(
            status=CallStatus.FAILED,
            content=told if is_known else f"{told}\n{_MAY_HAVE_HAPPENED}",
            error_type=error.error_type,
            error_message=message,
            harmless=error.harmless,
            final=error.final,
        )

    status = CallStatus.FAILED
    if isinstance(error, Retry):
        content = "The tool is not available just now. Nothing was done."
    elif not began:
        content = "The tool failed before it started. Nothing was done."
    elif isinstance(error, CutOff):
        status, error_type = error.status, error.error_type
        content = CUT_OFF
    else:
        content = "The tool failed with an internal error."
        content += "" if tool.spec.idempotent else f" {_MAY_HAVE_HAPPENED}"
    return Outcome(
        status=status,
        content=content,
        error_type=error_type,
        error_message=message,
        traceback=_traceback(error, context),
        harmless=isinstance(error, Retry) or not began,
        retry_after=getattr(error, "after", None) if isinstance(error, Retry) else None,
        pause_limit=isinstance(error, Retry) and getattr(error, "pause_limit", False),
    )


def timed_out(seconds: float) -> Outcome:
    message = f"The tool did not finish within {seconds:g} s."
    return Outcome(
        status=CallStatus.TIMED_OUT, content=message, error_type="timeout", error_message=message
    )


def _too_large(limit: int, has_store: bool) -> Outcome:
    remedy = (
        "raise TOOLRELAY_MAX_FILE_BYTES"
        if has_store
        else "set TOOLRELAY_STORE_URL, or raise TOOLRELAY_MAX_RESULT_BYTES"
    )
    return _not_kept(f"The result is over {limit:,} bytes. {_RETURN_LESS}, or {remedy}.")


def _not_kept(message: str) -> Outcome:
    return Outcome(
        status=CallStatus.FAILED,
        content=f"{_DID_RUN} Its result was too large to keep. If it only reads, ask for less.",
        error_type="result_too_large",
        error_message=message,
        final=True,
    )


def _render(render: Callable[[Any], str], value: object) -> str:
    text: object = render(value)
    if not isinstance(text, str):
        raise TypeError(f"render must return a str, not {type(text).__name__}.")
    return encodable(text)


def _text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""


def _message(error: BaseException, context: Private) -> str:
    text = _text(error) or type(error).__name__
    if isinstance(error, SystemExit):
        text = f"The tool called sys.exit({_text(error)})."
    # Redact first: a cut could leave the start of a value, which would then not be recognised.
    return shorten(redact(text, context), MAX_MESSAGE_CHARS)


def _is_caller(package: object) -> bool:
    return any(f"{package}.".startswith(f"{caller}.") for caller in _CALLERS)


def _traceback(error: BaseException, context: Private) -> str:
    frames = error.__traceback__
    while frames and frames.tb_next and _is_caller(frames.tb_frame.f_globals.get("__package__")):
        frames = frames.tb_next
    pieces = traceback.format_exception(type(error), error, frames, limit=-50)
    hide = redactor(context).hide
    text = "".join(shorten(hide(piece), 2 * MAX_MESSAGE_CHARS) for piece in pieces)
    # The end says where it was raised, and what.
    return text if len(text) <= MAX_TRACEBACK_CHARS else "…" + text[1 - MAX_TRACEBACK_CHARS :]
