"""A run's messages. Each is stored once, so a run grows linearly."""

from collections.abc import Sequence
from functools import cached_property
from itertools import count, takewhile
from typing import Literal, NamedTuple

from pydantic_core import from_json

from ...jsontext import digest, dumps
from ...records import Call, CallStatus, FileInfo, Message
from ...records.ids import call_key
from ...records.transcript import READ_RESULT
from ...store.names import is_shown
from ...text import CUT_MARK
from .plan import Cut, Plan

_UNFINISHED = "The run ended while this call was still running. It may or may not take effect."
_UNDER_WAY = "This call is still running."


class Earlier(NamedTuple):
    """Those messages, and what `Transcript` says about them."""

    messages: list[Message]
    natives: dict[int, str]
    failed: set[str]
    detached: set[str]
    images: dict[str, list[FileInfo]]
    wholes: dict[str, str]
    chars: int

    def under(self, preamble: list[Message] | None) -> "Earlier":
        """With these system messages in place of those that it starts with."""
        if preamble is None:
            return self
        old = len(instructions_in(self.messages))
        natives = {at + len(preamble) - old: native for at, native in self.natives.items()}
        return self._replace(messages=preamble + self.messages[old:], natives=natives)


_NOTHING_EARLIER = Earlier([], {}, set(), set(), {}, {}, 0)


class _Turn(NamedTuple):
    messages: list[Message]
    """The model's message, and the answers to it. Or else some items of the inbox."""
    native: str | None
    call_ids: list[str]
    failed: list[str]
    files: dict[str, list[FileInfo]]
    kind: Literal["model", "messages", "results"] = "model"


class Transcript:
    """Its messages are shared with the run's later steps, so copy one before changing it."""

    def __init__(self, fields: dict[str, str], earlier: Earlier | None = None) -> None:
        self.fields = fields
        self._earlier = earlier or _NOTHING_EARLIER
        self._parsed: list[_Turn] = []
        self._parsed_to = (0, 0)
        """How many of the model's turns, and of the inbox's items, those are."""

    def with_turn(self, fields: dict[str, str]) -> "Transcript":
        """With the fields of one more turn. What has been parsed is not parsed again."""
        longer = Transcript(self.fields | fields, self._earlier)
        longer._parsed, longer._parsed_to = self._parsed, self._parsed_to
        if "plan" in vars(self):
            longer.plan = self.plan
        return longer

    def with_results(self, calls: Sequence[Call]) -> "Transcript":
        """As if these calls' results had come to its inbox."""
        fields = self.fields | {"own_tools": "0"}
        for call in calls:
            key = call_key(call.tool_call_id)
            fields[f"content:{key}"] = call.content or ""
            fields[f"files:{key}"] = dumps([file.as_result() for file in call.files])
            if CUT_MARK in (call.content or ""):
                fields[f"whole:{key}"] = call.id
            if call.status != CallStatus.SUCCEEDED:
                fields[f"error:{key}"] = ""
        longer = Transcript(fields, self._earlier)
        return longer.delivering([call.tool_call_id for call in calls])

    def delivering(self, call_ids: Sequence[str]) -> "Transcript":
        """The same, for the `tool_call_id`s of results that it has."""
        received = self.received()
        kept = {k: v for k, v in self.fields.items() if k != f"in:{received + len(call_ids) + 1}"}
        items = {f"in:{n}": dumps(id) for n, id in enumerate(call_ids, received + 1)}
        return Transcript(kept | items, self._earlier)

    @property
    def has_own_tools(self) -> bool:
        return "own_tools" in self.fields or bool(self.plan.own_tools)

    @property
    def is_lost(self) -> bool:
        """As after an eviction."""
        return "plan" not in self.fields

    @cached_property
    def plan(self) -> Plan:
        return Plan.model_validate_json(self.fields["plan"])

    def history(self) -> list[Message]:
        """The input and every turn since, with exactly one tool message for each call, in order."""
        history = self._earlier.messages + self.plan.input
        for turn in self._turns:
            history += turn.messages
        return history

    def settled(self) -> list[Message]:
        """The start of `history` that can no longer change."""
        settled = self._earlier.messages + self.plan.input
        for turn in self._turns[: len(self._parsed)]:
            if any(str(m["content"]).startswith(_UNFINISHED) for m in turn.messages[1:]):
                break
            settled += turn.messages
        return settled

    def first(self, count: int) -> Earlier:
        """The start of `history`, for a later run."""
        history, earlier = self.history(), self._earlier
        later = {m["tool_call_id"] for m in history[count:] if m["role"] == "tool"}
        natives = self.natives()
        for at in range(count, len(history)):
            natives.pop(at, None)
        known = len(earlier.messages) if count >= len(earlier.messages) else 0
        added = (
            len(dumps(history[at])) + len(natives.get(at, ""))
            for at in range(known, min(count, len(history)))
        )
        return Earlier(
            history[:count],
            natives,
            self.failed_calls() - later,
            self.detached_calls() - later,
            {id: images for id, images in self.images().items() if id not in later},
            self.wholes(),
            sum(added, earlier.chars if known else 0),
        )

    def natives(self) -> dict[int, str]:
        """Each turn as its provider sent it, by the index of its message in `history`."""
        natives = self._earlier.natives | self.plan.input_natives
        index = len(self._earlier.messages) + len(self.plan.input)
        for turn in self._turns:
            if turn.native:
                natives[index] = turn.native
            index += len(turn.messages)
        return natives

    def call_ids(self) -> set[str]:
        """The `tool_call_id` of every call in `history`."""
        before = self._earlier.messages + self.plan.input
        given = {call["id"] for each in before for call in each.get("tool_calls") or ()}
        return given.union(*[turn.call_ids for turn in self._turns])

    def failed_calls(self) -> set[str]:
        """The `tool_call_id` of each call whose answer is an error."""
        own = [turn.failed for turn in self._turns]
        return self._earlier.failed.union(self.plan.input_failures, *own)

    def detached_calls(self) -> set[str]:
        """The `tool_call_id` of each call whose answer says that its result will follow."""
        if not self.has_own_tools:
            return set()
        return self._earlier.detached.union(
            self.plan.input_detached or (), self._marked("detached")
        )

    def files(self) -> dict[str, list[FileInfo]]:
        """The files in the answer to each of this run's calls, by `tool_call_id`."""
        return {id: files for turn in self._turns for id, files in turn.files.items()}

    def images(self) -> dict[str, list[FileInfo]]:
        """Those that the model is shown, with any in its input. The oldest come first."""
        images = self._earlier.images | self.plan.input_images
        for turn in self._turns:
            for id, files in turn.files.items():
                if shown := [file for file in files if is_shown(file.id)]:
                    images[id] = shown
            for id in turn.call_ids if images else ():
                if read_again := self.fields.get(f"shows:{call_key(id)}"):
                    by_key = {call_key(each): shown for each, shown in images.items()}
                    if read_again in by_key:
                        images[id] = by_key[read_again]
        return images

    def wholes(self) -> dict[str, str]:
        """The id of each call whose result was cut and can be read on, by its key."""
        own = {}
        for name, call_id in self.fields.items():
            if name.startswith("whole:"):
                own[name.removeprefix("whole:")] = call_id
        return self._earlier.wholes | (self.plan.input_wholes or {}) | own

    def cut(self, iteration: int | None = None) -> Cut | None:
        """That of this turn's request. By default, of the last that was answered."""
        if iteration is None:
            iteration = sum(turn.kind == "model" for turn in self._turns)
        for earlier in range(iteration, 0, -1):
            if stored := self.fields.get(f"cut:{earlier}"):
                return Cut.model_validate_json(stored)
        return self.plan.cut

    def latest_turn(self) -> int:
        """Where the model's last message is in `history`. It has not yet seen what follows."""
        history = self.history()
        at = len(history)
        for turn in reversed(self._turns):
            at -= len(turn.messages)
            if turn.kind == "model":
                return at
        return max((n for n in range(at) if history[n]["role"] == "assistant"), default=0)

    def spent(self) -> tuple[int, int]:
        """Since the user's last message: how many turns have made calls, and how many calls.

        Calls to toolrelay's own tools take a turn, and are not counted as calls.
        """
        turns = [t.call_ids for t in self._since("messages") if t.call_ids and t.kind == "model"]
        if not self.has_own_tools:
            return len(turns), sum(map(len, turns))
        own = [f"own:{call_key(id)}" in self.fields for call_ids in turns for id in call_ids]
        return len(turns), own.count(False)

    def corrections(self) -> int:
        """How many answers the model has been told to give again, since it last had news."""
        turns = self._since("messages", "results")
        return sum([turn.messages[-1].get("role") == "user" for turn in turns])

    def received(self) -> int:
        """How many items its inbox has had."""
        return next(n for n in count() if f"in:{n + 1}" not in self.fields)

    def direct_output(self) -> str:
        """The results of the model's last turn."""
        last = next(turn for turn in reversed(self._turns) if turn.kind == "model")
        return "\n\n".join(answer["content"] for answer in last.messages[1:])

    def result_of(self, wanted: str) -> Message | None:
        """The message with a call's result. `wanted` is its `tool_call_id`, or the key of that."""
        answers = {call_key(m["tool_call_id"]): m for m in self.history() if m["role"] == "tool"}
        if (answer := answers.get(wanted) or answers.get(call_key(wanted))) is None:
            return None
        return answers.get(_delivery_id(answer["tool_call_id"]), answer)

    def key_of_result(self, wanted: str) -> str:
        """For an id that `result_of` takes: the key of the call that made the result."""
        late = (key for key in self.wholes() if wanted in (key, _delivery_id_for_key(key)))
        return next(late, call_key(wanted))

    def undelivered(self) -> list[str]:
        """The `tool_call_id` of each detached call whose result is not in `history`."""
        taken = self.call_ids()
        return [id for id in self._marked("detached") if _delivery_id(id) not in taken]

    def has_result(self, call_id: str) -> bool:
        return f"content:{call_key(call_id)}" in self.fields

    def owed(self, run_id: str) -> list[str]:
        """The ids of the background calls whose results a continuation should be given."""
        own = [f"{run_id}.{call_key(id)}" for id in self._marked("notice")]
        return [*(self.plan.owed or ()), *own]

    def request(self, iteration: int) -> str | None:
        """How this turn was asked for. That is stored only when it changes."""
        stored = (self.fields.get(f"request:{earlier}") for earlier in range(iteration, 0, -1))
        return next(filter(None, stored), None)

    def has_own_request(self, iteration: int) -> bool:
        return f"request:{iteration}" in self.fields

    def before(self, iteration: int) -> "Transcript":
        """As it was when this turn was asked for."""
        took = (self.fields.get(f"took:{earlier}") for earlier in range(iteration, 0, -1))
        later = {f"turn:{iteration}", f"in:{int(next(filter(None, took), 0)) + 1}"}
        if int(self.fields.get("own_tools", 0)) > iteration:
            later.add("own_tools")
        return Transcript({k: v for k, v in self.fields.items() if k not in later}, self._earlier)

    def messages(self, *, ended: bool = True) -> list[Message]:
        """What the caller gets: the history or, without a model, the answers to its calls."""
        if not ended:
            return [
                {**m, "content": _UNDER_WAY} if m.get("content") is _UNFINISHED else m
                for m in self.history()
            ]
        if self.plan.model is not None:
            return self.history()
        contents = [
            m["content"] for turn in self._turns for m in turn.messages if m["role"] == "tool"
        ]
        answers = zip(self.plan.given_ids, contents, strict=True)
        if self.plan.format == "responses":
            return [{"type": "function_call_output", "call_id": i, "output": c} for i, c in answers]
        return [{"role": "tool", "tool_call_id": i, "content": c} for i, c in answers]

    def _marked(self, mark: str) -> list[str]:
        call_ids = (id for turn in self._turns for id in turn.call_ids)
        return [id for id in call_ids if f"{mark}:{call_key(id)}" in self.fields]

    def _since(self, *kinds: str) -> list[_Turn]:
        """What follows the last turn of these kinds."""
        turns = self._turns
        if "in:1" not in self.fields:
            return turns
        return turns[max((n for n, t in enumerate(turns, 1) if t.kind in kinds), default=0) :]

    @cached_property
    def _turns(self) -> list[_Turn]:
        turns, (iterations, taken) = self._parsed.copy(), self._parsed_to
        while f"turn:{iterations + 1}" in self.fields:
            iterations += 1
            if took := self.fields.get(f"took:{iterations}"):
                turns += self._parse_items(taken, taken := int(took))
            turns.append(self._parse_turn(iterations))
        self._parsed, self._parsed_to = turns, (iterations, taken)
        if f"in:{taken + 1}" in self.fields:
            return turns + self._parse_items(taken, self.received())
        return turns

    def _parse_items(self, after: int, last: int) -> list[_Turn]:
        """Users' messages come first, since some servers refuse one straight after a result.

        A late result is the answer to a call that reads it, so it never gains a user's authority.
        """
        items = [from_json(self.fields[f"in:{n}"]) for n in range(after + 1, last + 1)]
        said = [message for item in items if isinstance(item, list) for message in item]
        turns = [_Turn(said, None, [], [], {}, "messages")] if said else []
        if late := {_delivery_id(item): call_key(item) for item in items if isinstance(item, str)}:
            calls = [
                {
                    "id": id,
                    "type": "function",
                    "function": {"name": READ_RESULT, "arguments": dumps({"tool_call_id": key})},
                }
                for id, key in late.items()
            ]
            asking = {"role": "assistant", "content": None, "tool_calls": calls}
            turns.append(_Turn([asking], None, list(late), [], {}, "results"))
            for id, key in late.items():
                self._add_result(turns[-1], id, key)
        return turns

    def _add_result(self, turn: _Turn, call_id: str, key: str) -> None:
        fields = self.fields
        content = fields.get(f"content:{key}")
        if content is None:
            content = fields.get(f"own:{key}", _UNFINISHED)
        if files := fields.get(f"files:{key}"):
            turn.files[call_id] = [FileInfo(**file) for file in from_json(files)]
        if f"error:{key}" in fields:
            turn.failed.append(call_id)
        turn.messages.append({"role": "tool", "tool_call_id": call_id, "content": content})

    def _parse_turn(self, iteration: int) -> _Turn:
        fields = self.fields
        message = from_json(fields[f"turn:{iteration}"])
        call_ids = [call["id"] for call in message.get("tool_calls", ())]
        turn = _Turn([message], fields.get(f"native:{iteration}"), call_ids, [], {})
        for call_id in call_ids:
            key = call_key(call_id)
            if notice := fields.get(f"notice:{key}") or fields.get(f"detached:{key}"):
                turn.messages.append({"role": "tool", "tool_call_id": call_id, "content": notice})
            else:
                self._add_result(turn, call_id, key)
        # Some servers refuse a user message after a tool message, so notes go inside one.
        if (note := fields.get(f"note:{iteration}")) and call_ids:
            turn.messages[-1]["content"] += f"\n\n{note}"
        elif note:
            turn.messages.append({"role": "user", "content": note})
        return turn


def instructions_in(messages: Sequence[Message]) -> list[Message]:
    """The system messages that come before any other."""
    return list(takewhile(lambda message: message["role"] in ("system", "developer"), messages))


def _delivery_id(call_id: str) -> str:
    """For the call that delivers this one's result. Every server accepts nine letters or digits."""
    return _delivery_id_for_key(call_key(call_id))


def _delivery_id_for_key(key: str) -> str:
    return digest("late result", key)[:9]
