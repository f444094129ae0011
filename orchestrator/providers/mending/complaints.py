"""Finds the part of a request that a server's refusal is about."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from toolrelay.config.models import ModelConfig
from toolrelay.records import ToolSpec

from ..failures import ErrorType, ModelError
from ..history import Item, calls_in
from ..records import Adjustments, Prompt, Request
from ..untrusted import as_json, as_list, as_object

_BETWEEN_CLAUSES = re.compile(r"\},\s*\{|\n(?!\s)|; ")
_QUOTED_INPUT = re.compile(r"""(["']input["']:|input_value=).*""", re.DOTALL)
_NUMBER = re.compile(r"(?<![\w.\[-])\d{1,9}(?![\w-]|\.\w)")
_PATH = re.compile(r"\b(messages|input)((?:\.\w+|\[\d+\])+)")
_TOOL_INDEX = re.compile(r"""\btools(?:\[|\.|["'], ?)(\d{1,6})\b""")
_DECLARATION_INDEX = re.compile(r"function_declarations\[(\d{1,6})\]")
_TOOL_NAME = re.compile(
    r"(?:\bfunction|\btool|schema (?:for|of))(?: named?)?\W{1,4}(?=([\w-]+))", re.I
)
_CALL_FIELDS = frozenset({"id", "type", "function", "name", "arguments"})
_MESSAGE_FIELDS = frozenset({"role", "content", "tool_calls", "tool_call_id"})
ITEM_FIELDS = frozenset(
    {"type", "id", "role", "content", "text", "name", "input", "arguments", "call_id", "output"}
    | {"thinking", "signature", "data", "summary", "encrypted_content", "source", "tool_use_id"}
    | {"is_error", "cache_control"}
)
"""What an item of Responses, or a block of Messages, cannot do without."""


@dataclass(frozen=True)
class Complaint:
    """A request, and what the server said against it."""

    error: ModelError
    request: Request
    prompt: Prompt
    config: ModelConfig
    settled: Adjustments
    """The request's adjustments, less any guess that this refusal has shown to be wrong."""
    found_tool: ToolSpec | None = None
    """The tool at fault, if that was found by asking."""

    @property
    def words(self) -> str:
        return self.error.complaint

    @property
    def is_bad_request(self) -> bool:
        return self.error.type == ErrorType.BAD_REQUEST

    def first_named(self, names: Iterable[str], saying: re.Pattern[str]) -> set[str]:
        """For each clause that says this, the first of these names in it."""
        spellings = {name: _spellings(name) for name in names}
        named = set()
        for clause in _BETWEEN_CLAUSES.split(self.words):
            clause = _QUOTED_INPUT.sub("", clause)
            found = [(m.start(), n) for n, each in spellings.items() if (m := each.search(clause))]
            if found and saying.search(clause):
                named.add(min(found)[1])
        return named

    def limit_below(self, sent: int, least: int = 0) -> int | None:
        """The limit that the server names: its largest number that is under what it was sent."""
        numbers = map(int, _NUMBER.findall(self.words))
        return max((number for number in numbers if least <= number < sent), default=None)

    def part_named(self) -> object:
        """The part of the history at a path such as `messages.2.content[0]`, or None."""
        if not (path := _PATH.search(self.words)):
            return None
        part = history = self.request.body.get(path[1])
        for step in re.findall(r"\w+", path[2]):
            if step.isdecimal() and int(step[:9]) < len(as_list(part)):
                part = as_list(part)[int(step[:9])]
            elif step in ("content", "output"):  # Other steps name types, or go too far.
                part = as_object(part).get(step, part)
        return None if part is history else part

    def extra_fields(self) -> set[str]:
        """The fields in the history that it can do without."""
        body = self.request.body
        if self.request.api == "chat":
            calls = [call for message in body["messages"] for call in calls_in(message)]
            parts = [*calls, *(as_object(call.get("function")) for call in calls)]
            return (_names(body["messages"]) - _MESSAGE_FIELDS) | (_names(parts) - _CALL_FIELDS)
        blocks = (block for each in body.get("messages", ()) for block in as_list(each["content"]))
        return _names(as_list(body.get("input")) or blocks) - ITEM_FIELDS

    @cached_property
    def tool(self) -> ToolSpec | None:
        """The tool that the server objects to, if it is known."""
        if self.found_tool or not self.is_bad_request:
            return self.found_tool
        sent = [tool.get("function", tool)["name"] for tool in self.request.body.get("tools", ())]
        place = _DECLARATION_INDEX.search(self.words) or _TOOL_INDEX.search(self.words)
        names = _TOOL_NAME.findall(self.words)
        if place:
            names += sent[int(place[1]) :][:1]
        elif _PATH.search(self.words):  # It is about an earlier call of that tool.
            return None
        offered = {tool.name: tool for tool in self.prompt.tools}
        return next((offered[name] for name in names if name in offered), None)

    def may_be_quoting(self, phrase: str) -> bool:
        """Whether these words of the server's may be the caller's own, quoted back."""
        prompt = self.prompt
        given = as_json([prompt.messages, prompt.params, prompt.tool_choice])
        return bool(phrase) and phrase in given


def _spellings(name: str) -> re.Pattern[str]:
    """Servers write `top_p` as `topP` too, and Messages calls `reasoning_effort` just `effort`."""
    spelt = "[._ ]?".join(map(re.escape, name.split("_")))
    spelt += {"reasoning_effort": "|effort", "stop": "|stop_sequences"}.get(name, "")
    if "_" in name or name in ("temperature", "verbosity"):
        return re.compile(rf"(?<!\w)({spelt})(?!\w)", re.I)
    # Any other may be a word of the sentence, such as "include".
    before = r"""([`'".]|: |\b(parameter|field|property|key|argument) )"""
    return re.compile(rf"{before}({spelt})(?!\w)|(?<!\w)({spelt})(:| is\b| not\b)", re.I)


def _names(parts: Iterable[Item]) -> set[str]:
    return {name for part in parts for name in part}
