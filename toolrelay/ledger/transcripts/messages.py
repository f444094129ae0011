"""A run's plan and messages. Each message is stored once, so a run grows linearly."""

from functools import cached_property
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import from_json

from ...records import FileInfo, Format, Message
from ...records.ids import call_key
from ...store.names import is_shown

_UNFINISHED = "The run ended while this call was still running. It may or may not take effect."


class ParentAgents(BaseModel):
    """What a sub-agent knows of the calls above it."""

    tools: list[str]
    """The agent tools that led to it, its own last. It may call none of them."""
    max_result_chars: int
    note: str = ""


class Plan(BaseModel):
    """What a run was asked to do. It holds no context, which the model must never see."""

    input: list[Message] = []
    tools: list[str]
    allowed_tools: list[str] | None = None
    """The patterns that the caller's key is held to."""
    model: str | None = None
    """None for a run that only makes the calls it was given."""
    instructions: str | None = None
    tool_choice: str | dict[str, Any] | None = None
    max_iterations: int = 10
    max_tool_calls: int | None = None
    max_total_tokens: int | None = None
    model_params: dict[str, Any] = {}
    stream: bool = False
    output_schema: dict[str, Any] | None = None
    run_timeout: float | None = None
    input_natives: dict[int, str] = {}
    """This and the next two are from the transcript that the input was taken from."""
    input_failures: list[str] = []
    input_images: dict[str, list[FileInfo]] = {}
    given_ids: list[str] = []
    """Without a model: the caller's own ids, which need not be unique, in call order."""
    format: Format = "chat"
    default_model: str | None = None
    """Without a model: the one for any sub-agents that name none."""
    descent: ParentAgents | None = None

    def encode(self) -> str:
        return self.model_dump_json(exclude={name for name, value in self if value is None})


class _Turn(NamedTuple):
    messages: list[Message]
    """The model's message, and the answers to it."""
    native: str | None
    call_ids: list[str]
    failed: list[str]
    files: dict[str, list[FileInfo]]


class Transcript:
    """Its messages are shared with the run's later steps, so copy one before changing it."""

    def __init__(self, fields: dict[str, str]) -> None:
        self.fields = fields
        self._parsed: list[_Turn] = []

    def with_turn(self, fields: dict[str, str]) -> "Transcript":
        """With the fields of one more turn. What has been parsed is not parsed again."""
        longer = Transcript(self.fields | fields)
        longer._parsed = self._parsed.copy()
        if "plan" in vars(self):
            longer.plan = self.plan
        return longer

    @property
    def is_lost(self) -> bool:
        """As after an eviction."""
        return "plan" not in self.fields

    @cached_property
    def plan(self) -> Plan:
        return Plan.model_validate_json(self.fields["plan"])

    def history(self) -> list[Message]:
        """The input and every turn since, with exactly one tool message for each call, in order."""
        history = self.plan.input.copy()
        for turn in self._turns:
            history += turn.messages
        return history

    def natives(self) -> dict[int, str]:
        """Each turn as its provider sent it, by the index of its message in `history`."""
        natives, index = self.plan.input_natives.copy(), len(self.plan.input)
        for turn in self._turns:
            if turn.native:
                natives[index] = turn.native
            index += len(turn.messages)
        return natives

    def call_ids(self) -> set[str]:
        """The `tool_call_id` of every call in `history`."""
        given = {call["id"] for each in self.plan.input for call in each.get("tool_calls") or ()}
        return given.union(*[turn.call_ids for turn in self._turns])

    def failed_calls(self) -> set[str]:
        """The `tool_call_id` of each call whose answer is an error."""
        return set(self.plan.input_failures).union(*[turn.failed for turn in self._turns])

    def files(self) -> dict[str, list[FileInfo]]:
        """The files in the answer to each of this run's calls, by `tool_call_id`."""
        return {id: files for turn in self._turns for id, files in turn.files.items()}

    def images(self) -> dict[str, list[FileInfo]]:
        """Those that the model is shown, with any in its input. The oldest come first."""
        own = {id: [f for f in files if is_shown(f.id)] for id, files in self.files().items()}
        return self.plan.input_images | {id: images for id, images in own.items() if images}

    def spent(self) -> tuple[int, int]:
        """How many turns have made calls, and how many calls they have made."""
        widths = [len(turn.call_ids) for turn in self._turns if turn.call_ids]
        return len(widths), sum(widths)

    def corrections(self) -> int:
        """How many answers the model has been told to give again."""
        return sum([turn.messages[-1].get("role") == "user" for turn in self._turns])

    def request(self, iteration: int) -> str | None:
        """How this turn was asked for. That is stored only when it changes."""
        stored = (self.fields.get(f"request:{earlier}") for earlier in range(iteration, 0, -1))
        return next(filter(None, stored), None)

    def has_own_request(self, iteration: int) -> bool:
        return f"request:{iteration}" in self.fields

    def before(self, iteration: int) -> "Transcript":
        """As it was when this turn was asked for."""
        return Transcript({k: v for k, v in self.fields.items() if k != f"turn:{iteration}"})

    def messages(self) -> list[Message]:
        """What the caller gets: the history or, without a model, the answers to its calls."""
        if self.plan.model is not None:
            return self.history()
        contents = [
            m["content"] for turn in self._turns for m in turn.messages if m["role"] == "tool"
        ]
        answers = zip(self.plan.given_ids, contents, strict=True)
        if self.plan.format == "responses":
            return [{"type": "function_call_output", "call_id": i, "output": c} for i, c in answers]
        return [{"role": "tool", "tool_call_id": i, "content": c} for i, c in answers]

    @cached_property
    def _turns(self) -> list[_Turn]:
        turns = self._parsed.copy()
        while f"turn:{len(turns) + 1}" in self.fields:
            turns.append(self._parse_turn(len(turns) + 1))
        self._parsed = turns
        return turns

    def _parse_turn(self, iteration: int) -> _Turn:
        fields = self.fields
        message = from_json(fields[f"turn:{iteration}"])
        call_ids = [call["id"] for call in message.get("tool_calls", ())]
        turn = _Turn([message], fields.get(f"native:{iteration}"), call_ids, [], {})
        for call_id in call_ids:
            key = call_key(call_id)
            if (content := fields.get(f"notice:{key}")) is None:
                content = fields.get(f"content:{key}", _UNFINISHED)
                if files := fields.get(f"files:{key}"):
                    turn.files[call_id] = [FileInfo(**file) for file in from_json(files)]
            if f"error:{key}" in fields:
                turn.failed.append(call_id)
            turn.messages.append({"role": "tool", "tool_call_id": call_id, "content": content})
        # Some servers refuse a user message after a tool message, so notes go inside one.
        if (note := fields.get(f"note:{iteration}")) and call_ids:
            turn.messages[-1]["content"] += f"\n\n{note}"
        elif note:
            turn.messages.append({"role": "user", "content": note})
        return turn
