"""Making a tool's text fit to store: bounded, encodable, and free of context values."""

from collections.abc import Iterator, Mapping

from .completion_tokens import hide_tokens
from .redaction import Secrets

CUT_MARK = "\n[Cut: the first "


def shorten(text: str, limit: int) -> str:
    """At most `limit` characters, with no lone surrogate, which Redis could not be sent."""
    if len(text) > limit:
        text = text[: limit - 1] + "…"
    return text.encode(errors="replace").decode()


def cut_for_model(text: str, limit: int, whole_in: str | None = None) -> str:
    """The first `limit` characters, and a mark that says if there were more."""
    text = hide_tokens(text)
    where = f" The whole result is in the file {whole_in}." if whole_in else ""
    mark = f"{CUT_MARK}{limit:,} of {len(text):,} characters.{where}]"
    return shorten(text[:limit], limit) + (mark if len(text) > limit else "")


def redactor(context: Mapping[str, object]) -> Secrets:
    """For an exception's text: it takes out every value of the context, short ones too."""
    return Secrets(_telling_values(context), shortest=3)


def redact(text: str, context: Mapping[str, object]) -> str:
    return redactor(context).hide(text)


def _telling_values(value: object) -> Iterator[str]:
    """The values to redact. Very short ones are left, since they also occur in ordinary text."""
    if isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _telling_values(item)
    elif isinstance(value, str):
        if len(value) >= 3:
            yield value
    elif isinstance(value, int | float) and not isinstance(value, bool) and len(str(value)) >= 4:
        yield str(value)
