"""Makes the changes that a request's adjustments name. Those to tools are in `../schemas.py`."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from toolrelay.records import Message
from toolrelay.records.transcript import ANSWER_NOW, BEFORE_IMAGES, CALL_FIRST

from ..attachments import text_in
from ..history import FOREIGN, MISTRALS_ID, CallIds, Native, calls_in
from ..params import CAPS, forces_a_call, named_tools, token_cap, without_cap
from ..records import Adjustment, Adjustments, Prompt
from ..untrusted import as_count, as_list, as_object, as_str
from .complaints import ITEM_FIELDS
from .images import without_refused_images

_NO_SIGNATURE = {"thought_signature": "skip_thought_signature_validator"}  # Google's own stand-in.


def rewrite_prompt(prompt: Prompt, adjustments: Adjustments) -> Prompt:
    """The changes that are the same for every API. `params` must have the model's defaults."""
    messages = without_refused_images(prompt.messages, adjustments)
    natives, params = prompt.natives, prompt.params
    foreign = dict.fromkeys(range(len(messages)), FOREIGN)
    if Adjustment.NO_NATIVES in adjustments:
        natives = foreign
    elif Adjustment.FALLBACK in adjustments:
        # Whatever this model did not write itself was meant for the first one.
        natives = {**foreign, **natives}
    if refused := Adjustment.NO_MESSAGE_FIELD.subjects(adjustments) - ITEM_FIELDS:
        natives = {index: _native_without(native, refused) for index, native in natives.items()}
    if Adjustment.FILES_AS_TEXT in adjustments:
        messages = [_with_files_as_text(message) for message in messages]
    if Adjustment.ONE_SAMPLER in adjustments and "temperature" in params:
        params = _without(params, ["top_p"])
    prompt = replace(prompt, messages=messages, natives=natives, params=params)
    return _with_choice_mended(prompt, adjustments) if prompt.tools else prompt


def rewrite_body(body: dict[str, Any], api: str, adjustments: Adjustments) -> dict[str, Any]:
    if api == "chat":
        body = {**body, "messages": _chat_messages(body["messages"], adjustments)}
        if (names := Adjustment.CAP_NAMED.subjects(adjustments)) and token_cap(body) is not None:
            body = {**without_cap(body), min(names): token_cap(body)}
    if most := Adjustment.MAX_TOKENS.least(adjustments):
        body = body | {name: most for name in CAPS if as_count(body.get(name)) > most}
    return body


def is_asked_in_words(prompt: Prompt, adjustments: Adjustments) -> bool:
    """Whether the run demands a call that the server will not force."""
    cannot_force = {Adjustment.NO_FORCED_CHOICE, Adjustment.NO_TOOL_CHOICE} & adjustments
    return bool(cannot_force and prompt.tools) and forces_a_call(prompt.tool_choice) is not None


def _with_choice_mended(prompt: Prompt, adjustments: Adjustments) -> Prompt:
    choice, tools, said = prompt.tool_choice, prompt.tools, None
    omitted = Adjustment.NO_TOOL_CHOICE in adjustments
    allowed = as_object(as_object(choice).get("allowed_tools"))
    if allowed and (omitted or Adjustment.NO_ALLOWED_TOOLS in adjustments):
        names = named_tools(choice)
        tools, choice = [tool for tool in tools if tool.name in names], allowed.get("mode", "auto")
    if is_asked_in_words(prompt, adjustments):
        wanted = " or ".join(named_tools(prompt.tool_choice)) or "one of your tools"
        said, choice = CALL_FIRST.format(wanted), "auto"
    elif omitted and choice == "none":
        said = ANSWER_NOW
    messages = [*prompt.messages, {"role": "user", "content": said}] if said else prompt.messages
    return replace(prompt, messages=messages, tools=tools, tool_choice=None if omitted else choice)


def _native_without(stored: str, names: Collection[str]) -> str:
    native = Native.load(stored)
    return replace(native, items=[_without(item, names) for item in native.items]).dump()


def _with_files_as_text(message: Message) -> Message:
    parts = []
    for part in as_list(message.get("content")):
        file = as_object(as_object(part).get("file"))
        if (text := text_in(as_str(file.get("file_data")))) is not None:
            name = as_str(file.get("filename")) or "(unnamed)"
            part = {"type": "text", "text": f"The file {name}:\n{text}"}
        parts.append(part)
    return {**message, "content": parts} if parts else message


def _chat_messages(messages: list[Message], adjustments: Adjustments) -> list[Message]:
    if refused := Adjustment.NO_MESSAGE_FIELD.subjects(adjustments):
        messages = [_message_without(message, refused) for message in messages]
    if Adjustment.SHORT_IDS in adjustments:
        messages = [*map(CallIds(MISTRALS_ID).rename, messages)]
    if Adjustment.NO_USER_AFTER_TOOL in adjustments:
        messages = [*_with_replies_before_images(messages)]
    if Adjustment.SIGNED_CALLS in adjustments:
        messages = [_with_signed_calls(message) for message in messages]
    if Adjustment.REASONING_CONTENT in adjustments:
        messages = [
            {**m, "reasoning_content": m.get("reasoning_content") or ""}
            if m.get("role") == "assistant"
            else m
            for m in messages
        ]
    if Adjustment.NO_DEVELOPER_ROLE in adjustments:
        messages = [m | {"role": "system"} if m.get("role") == "developer" else m for m in messages]
    return messages


def _message_without(message: Message, names: set[str]) -> Message:
    in_calls = names - {"id", "type", "function", "name", "arguments"}
    calls = [
        _without(call, in_calls) | {"function": _without(as_object(call.get("function")), in_calls)}
        for call in calls_in(message)
    ]
    kept = _without(message, names - {"role", "content", "tool_call_id"})
    return {**kept, "tool_calls": calls} if calls else kept


def _with_replies_before_images(messages: list[Message]) -> Iterator[Message]:
    previous = None
    for message in messages:
        if previous == "tool" and message.get("role") == "user":
            yield {"role": "assistant", "content": BEFORE_IMAGES}
        previous = message.get("role")
        yield message


def _with_signed_calls(message: Message) -> Message:
    calls = []
    for call in calls_in(message):
        extra = as_object(call.get("extra_content"))
        google = _NO_SIGNATURE | as_object(extra.get("google"))
        calls.append({**call, "extra_content": {**extra, "google": google}})
    return {**message, "tool_calls": calls} if calls else message


def _without(fields: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in names}
