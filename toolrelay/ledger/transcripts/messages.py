"""A run's plan and messages. Each message is stored once, so a run grows linearly."""

from functools import cached_property
from typing import Any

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


class Transcript:
    def __init__(self, fields: dict[str, str]) -> None:
        self._fields = fields

    @property
    def is_lost(self) -> bool:
        """As after an eviction."""
        return "plan" not in self._fields

    @cached_property
    def plan(self) -> Plan:
        return Plan.model_validate_json(self._fields["plan"])

    def history(self) -> list[Message]:
        """The input and every turn since, with exactly one tool message for each call, in order."""
        return [*self.plan.input, *self._turns]

    def natives(self) -> dict[int, str]:
        """Each turn as its provider sent it, by the index of its message in `history`."""
        starts = [
            index
            for index, message in enumerate(self._turns, len(self.plan.input))
            if message.get("role") == "assistant"
        ]
        return self.plan.input_natives | {
            index: native
            for iteration, index in enumerate(starts, 1)
            if (native := self._fields.get(f"native:{iteration}"))
        }

    def failed_calls(self) -> set[str]:
        """The `tool_call_id` of each call whose answer is an error."""
        answered = (message.get("tool_call_id") for message in self._turns)
        own = {id for id in answered if id and f"error:{call_key(id)}" in self._fields}
        return own.union(self.plan.input_failures)

    def files(self) -> dict[str, list[FileInfo]]:
        """The files in the answer to each of this run's calls, by `tool_call_id`."""
        if not any(name.startswith("files:") for name in self._fields):
            return {}
        answered = (message.get("tool_call_id") for message in self._turns)
        keys = {id: call_key(id) for id in answered if id}
        return {
            id: [FileInfo(**file) for file in from_json(self._fields[f"files:{key}"])]
            for id, key in keys.items()
            if f"files:{key}" in self._fields and f"notice:{key}" not in self._fields
        }

    def images(self) -> dict[str, list[FileInfo]]:
        """Those that the model is shown, with any in its input. The oldest come first."""
        own = {id: [f for f in files if is_shown(f.id)] for id, files in self.files().items()}
        return self.plan.input_images | {id: images for id, images in own.items() if images}

    def spent(self) -> tuple[int, int]:
        """How many turns have made calls, and how many calls they have made."""
        widths = [len(turn["tool_calls"]) for turn in self._turns if turn.get("tool_calls")]
        return len(widths), sum(widths)

    def corrections(self) -> int:
        """How many answers the model has been told to give again."""
        return sum(message.get("role") == "user" for message in self._turns)

    def request(self, iteration: int) -> str | None:
        """How this turn was asked for. That is stored only when it changes."""
        stored = (self._fields.get(f"request:{earlier}") for earlier in range(iteration, 0, -1))
        return next(filter(None, stored), None)

    def has_own_request(self, iteration: int) -> bool:
        return f"request:{iteration}" in self._fields

    def before(self, iteration: int) -> "Transcript":
        """As it was when this turn was asked for."""
        return Transcript({k: v for k, v in self._fields.items() if k != f"turn:{iteration}"})

    def messages(self) -> list[Message]:
        """What the caller gets: the history or, without a model, the answers to its calls."""
        if self.plan.model is not None:
            return self.history()
        contents = [message["content"] for message in self._turns if message["role"] == "tool"]
        answers = zip(self.plan.given_ids, contents, strict=True)
        if self.plan.format == "responses":
            return [{"type": "function_call_output", "call_id": i, "output": c} for i, c in answers]
        return [{"role": "tool", "tool_call_id": i, "content": c} for i, c in answers]

    @cached_property
    def _turns(self) -> list[Message]:
        messages: list[Message] = []
        iteration = 1
        while stored := self._fields.get(f"turn:{iteration}"):
            message = from_json(stored)
            answers = [self._answer(call["id"]) for call in message.get("tool_calls", ())]
            # Some servers refuse a user message after a tool message, so notes go inside one.
            if (note := self._fields.get(f"note:{iteration}")) and answers:
                answers[-1]["content"] += f"\n\n{note}"
            elif note:
                answers = [{"role": "user", "content": note}]
            messages += [message, *answers]
            iteration += 1
        return messages

    def _answer(self, tool_call_id: str) -> Message:
        key = call_key(tool_call_id)
        content = self._fields.get(f"notice:{key}", self._fields.get(f"content:{key}", _UNFINISHED))
        return {"role": "tool", "tool_call_id": tool_call_id, "content": content}
