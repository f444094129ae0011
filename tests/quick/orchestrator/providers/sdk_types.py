"""Holding a request against the types of the providers' own SDKs, with no field left over."""

import types
import typing
from collections import abc
from functools import cache
from typing import Any, Literal, get_args, get_origin

from anthropic.types import message_create_params
from openai.types.chat import completion_create_params
from openai.types.responses import response_create_params
from typing_extensions import get_type_hints, is_typeddict

_TYPES = {
    "chat": completion_create_params.CompletionCreateParams,
    "responses": response_create_params.ResponseCreateParams,
    "anthropic": message_create_params.MessageCreateParams,
}


def check_against_sdk(api, body):
    assert _fits(body, _TYPES[api]), f"The {api} SDK's types do not take {body}"


@cache
def _fields(kind):
    hints = get_type_hints(kind, include_extras=True)
    return hints, {name for name, hint in hints.items() if get_origin(hint) is typing.Required}


def _fits(value, kind):
    origin, arguments = get_origin(kind), get_args(kind)
    if kind in (Any, object):
        return True
    if origin in (typing.Required, typing.Annotated):
        return _fits(value, arguments[0])
    if origin in (typing.Union, types.UnionType):
        return any(_fits(value, choice) for choice in arguments)
    if origin is Literal:
        return value in arguments
    if is_typeddict(kind):
        hints, required = _fields(kind)
        return (
            isinstance(value, dict)
            and required <= value.keys() <= hints.keys()
            and all(_fits(item, hints[name]) for name, item in value.items())
        )
    if origin is dict:
        return isinstance(value, dict) and all(_fits(item, arguments[1]) for item in value.values())
    if origin in (list, abc.Iterable, abc.Sequence):
        return isinstance(value, list) and all(_fits(item, arguments[0]) for item in value)
    return isinstance(kind, type) and isinstance(value, int | float if kind is float else kind)
