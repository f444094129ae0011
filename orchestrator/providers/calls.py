"""Reads tool calls. It repairs only what loses nothing; otherwise the call gets a `problem`."""

import json
import re
import secrets
import string
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from toolrelay.records import Message
from toolrelay.schemas.renaming import GivenTwice, Renaming

from .history import calls_in
from .records import Reply, RequestedCall
from .untrusted import as_json, as_object, as_str, echoed, excerpt, flaw, well_formed

# Some gateways pack a reasoning signature into the id, so ids get far more room than they need.
_MAX_ID_CHARS = 16_384
_MAX_NAME_CHARS = 200
_QUOTED_CHARS = 200
_LEGAL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_STAND_IN_NAME = "unknown_tool"
_ARGUMENT_FIELDS = ("arguments", "input", "parameters", "args")


class Disputed(str):
    """Arguments that another part of the same reply contradicts, or that never arrived."""


def read_calls(
    tool_calls: Sequence[object], taken_ids: Collection[str]
) -> list[tuple[RequestedCall, dict[str, Any]]]:
    """Each call, with the form of it that any server accepts in a later request."""
    read = []
    used: set[str] = set()
    for sent in map(as_object, tool_calls):
        call_id = as_str(sent.get("id"))
        while not _usable(call_id) or call_id in used or call_id in taken_ids:
            call_id = _mint_id()
        used.add(call_id)

        function = as_object(sent.get("function"))
        name = excerpt(as_str(function.get("name")), _MAX_NAME_CHARS)
        arguments, problem = _read_arguments(arguments_in(function, sent))
        replayed = {
            "id": call_id,
            "type": "function",
            "function": {
                "name": name if _LEGAL_NAME.fullmatch(name) else _STAND_IN_NAME,
                "arguments": "{}" if problem else arguments,
                **echoed(function, but=("name", *_ARGUMENT_FIELDS)),
            },
            **echoed(sent, but=("id", "type", "function", "index", *_ARGUMENT_FIELDS)),
        }
        read.append((RequestedCall(call_id, name, arguments, problem), replayed))
    return read


def arguments_in(*parts: dict[str, Any], usual: str = "arguments") -> object:
    """Some servers use another API's field, or the model's own. The call must not run without."""
    if (given := parts[0].get(usual)) is not None:
        return given
    found = (part.get(name) for part in parts for name in _ARGUMENT_FIELDS)
    return next((each for each in found if each is not None), None)


def with_aliases(message: Message, renamings: Mapping[str, Renaming]) -> Message:
    """A stored message, with its calls' arguments under the names that the model was given."""
    calls = calls_in(message)
    for index, call in enumerate(calls):
        function = as_object(call.get("function"))
        if renaming := renamings.get(as_str(function.get("name"))):
            with suppress(ValueError, TypeError, RecursionError):  # A caller may have written it.
                arguments = renaming.for_model(as_str(function.get("arguments")))
                calls[index] = _with_arguments(call, arguments)
    return {**message, "tool_calls": calls} if calls else message


def with_real_names(reply: Reply, renamings: Mapping[str, Renaming]) -> Reply:
    """Only the reply's native form keeps the names that the model was given."""
    calls, stored = list(reply.calls), calls_in(reply.message)
    for index, call in enumerate(calls):
        if call.problem or not (renaming := renamings.get(call.name)):
            continue
        try:
            arguments = renaming.for_tool(call.arguments)
        except GivenTwice as name:
            problem = f"The call was not run: it gives {name} under both its names. Use only one."
            calls[index] = replace(call, problem=problem)
        else:
            calls[index] = replace(call, arguments=arguments)
            stored[index] = _with_arguments(stored[index], arguments)
    return replace(reply, calls=calls, message={**reply.message, "tool_calls": stored})


def _with_arguments(call: dict[str, Any], arguments: str) -> dict[str, Any]:
    return {**call, "function": {**call["function"], "arguments": arguments}}


def _usable(call_id: str) -> bool:
    return len(call_id) <= _MAX_ID_CHARS and call_id.isprintable() and bool(call_id.strip())


def _mint_id() -> str:
    # Nine letters and digits is the one form that every server is known to accept.
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))


def _read_arguments(sent: object) -> tuple[str, str | None]:
    original = sent if isinstance(sent, str) else as_json(sent)
    try:
        if isinstance(sent, Disputed):
            raise _Unusable("did not arrive intact")
        return _object_text(original), None
    except json.JSONDecodeError as error:
        fault = f"are not one valid JSON value ({error.msg}: character {error.pos})"
    except RecursionError:
        fault = "are nested too deeply"
    except _Unusable as error:
        fault = str(error)
    except ValueError:  # Python's limit on the digits of an integer.
        fault = "hold a number with too many digits"
    return well_formed(original), (
        f"The call was not run: its arguments {fault}. Call the tool again with one JSON object "
        f"as its arguments. You sent: {excerpt(original, _QUOTED_CHARS)}"
    )


class _Unusable(ValueError):
    """Completes the sentence "its arguments ..."."""


def _unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        for name, value in pairs:
            if fields[name] != value:
                raise _Unusable(f"give {excerpt(name, 50)!r} two different values")
    return fields


_decode = json.JSONDecoder(object_pairs_hook=_unambiguous).decode


def _object_text(text: str) -> str:
    value = _decode(text) if text.strip() else None
    if isinstance(value, str) and value.lstrip()[:1] in ("{", ""):  # Encoded twice.
        text = value
        value = _decode(text) if text.strip() else None
    if value is None:
        return "{}"
    if not isinstance(value, dict):
        raise _Unusable("are not a JSON object")
    if found := flaw(text) or flaw(value):
        raise _Unusable(f"hold {found}")
    return text
