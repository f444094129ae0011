"""Options that several commands share, and how their values are read."""

import json
import os
import re
import sys
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Any

import typer

from ...errors import ToolrelayError

AsJSON = Annotated[bool, typer.Option("--json", help="Print JSON.")]
CallId = Annotated[str, typer.Argument(metavar="CALL", help="A call's id, as `calls` lists it.")]
Limit = Annotated[
    int, typer.Option("--limit", "-n", min=1, max=200, metavar="N", help="How many to list.")
]
Cursor = Annotated[
    str | None, typer.Option("--cursor", metavar="NEXT", help="Go on from an earlier page.")
]
Customer = Annotated[str | None, typer.Option(metavar="ID", help="The customer.")]
Secrets = Annotated[
    list[str] | None,
    typer.Option(
        "--secret", metavar="NAME", help="An environment variable, for `ctx.secrets`. Repeats."
    ),
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def confirmed(question: str, *, yes: bool) -> bool:
    """Returns True if the person agrees or gave --yes. Otherwise it ends the command."""
    if not (yes or sys.stdin.isatty()):
        raise typer.BadParameter("there is no terminal to ask at, so add --yes.")
    return yes or typer.confirm(question, abort=True, err=True)


def refuse_other_ids(call_id: str, *, for_group: str, for_run: str) -> None:
    """Names the command to use instead. The API would say that the call may have expired."""
    if re.fullmatch(r"err_\w+", call_id):
        raise ToolrelayError(f"That is an error group's id, not a call's. Try `{for_group}`.")
    if re.fullmatch(r"run_\w+", call_id):
        raise ToolrelayError(f"That is a run's id, not a call's. Try `{for_run}`.")


def read_secrets(names: list[str] | None) -> dict[str, str] | None:
    """From the environment, since a command line shows in the shell's history and in `ps`."""
    if not all(name in os.environ for name in names or ()):
        raise typer.BadParameter("give the name of a variable that is set.", param_hint="--secret")
    return {name: os.environ[name] for name in names} if names else None


def split_commas(values: list[str] | None) -> list[str]:
    return [name for value in values or () for name in value.replace(",", " ").split()]


def seconds(text: str | float) -> float:
    found = re.fullmatch(r"(\d{1,5}(?:\.\d+)?)([smhd]?)", str(text))
    if not found:
        raise typer.BadParameter("write a time such as 90s, 5m, 2h or 1d.")
    return float(found[1]) * _UNITS[found[2]]


def moment(text: str) -> datetime:
    """A time ago, a date in UTC, or a date and time, which without a zone is local."""
    with suppress(ValueError, OverflowError):
        if "-" in text:
            return datetime.combine(date.fromisoformat(text), time(), UTC)
    try:
        return datetime.now(UTC) - timedelta(seconds=seconds(text))
    except typer.BadParameter:
        pass
    try:
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError):
        raise typer.BadParameter(
            "write a time ago, such as 90s or 2h, or 2026-01-31T09:00."
        ) from None


Since = Annotated[
    datetime | None,
    typer.Option(
        parser=moment, metavar="TIME", help="Only from 15m, 2h, 1d ago, or a date in UTC."
    ),
]
Until = Annotated[
    datetime | None, typer.Option(parser=moment, metavar="TIME", help="Only from before then.")
]


def read_values(entries: list[str] | None, option: str) -> dict[str, Any]:
    """Merge entries of the forms `key=text`, `key:=JSON` and `{JSON object}`."""
    values: dict[str, Any] = {}
    for entry in entries or ():
        key, equals, value = entry.partition("=")
        if entry.lstrip().startswith("{"):
            values.update(read_json(entry, option))
        elif not equals or not key.removesuffix(":"):
            raise typer.BadParameter(
                "write key=text, key:=JSON or a JSON object.", param_hint=option
            )
        elif key.endswith(":"):
            values[key[:-1]] = read_json(value, option)
        else:
            values[key] = value
    return values


def read_json(text: str, option: str) -> Any:
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError) as error:
        raise typer.BadParameter(f"not JSON ({error}).", param_hint=option) from None
    return value
