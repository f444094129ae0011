"""What a run was asked to do, as its transcript stores it."""

from typing import Any, NamedTuple

from pydantic import BaseModel

from ...records import FileInfo, Format, Message


class ParentAgents(BaseModel):
    """What a sub-agent knows of the calls above it."""

    tools: list[str]
    """The agent tools that led to it, its own last. It may call none of them."""
    max_result_chars: int
    note: str = ""


class Cut(BaseModel):
    """What a request leaves out of a long conversation. Positions are those in its `history`."""

    model: str
    """It holds for this model only."""
    limit: int | None = None
    """What refusals have shown of the model's limit, in tokens as toolrelay guesses them."""
    left_out: int = 0
    """The messages before this one are left out, apart from a few."""
    cleared: int = 0
    """Each result before this message is replaced by a line."""
    shortened: int = 0
    """The other results before this message keep `result_chars` characters."""
    result_chars: int = 0
    keeps_first: bool = True
    """False where the user's first message is itself too long."""
    doubts_from: int = 0
    """Before this message, a turn is left out even if it has a notice of a doubt."""
    too_long: list[int] = []
    """The user's messages that would not fit even alone. Each is replaced by a line."""


class Link(NamedTuple):
    """Stands for the first messages of an earlier run's `history`."""

    run_id: str
    length: int


class Plan(BaseModel):
    """What a run was asked to do. It holds no context, which the model must never see."""

    earlier: Link | None = None
    """What comes before `input`."""
    preamble: list[Message] | None = None
    """Takes the place of the system messages at the start of `earlier`, where those differ."""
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
    own_tools: bool | None = None
    """An earlier run of the conversation was offered toolrelay's own tools."""
    owed: list[str] | None = None
    """The ids of earlier runs' background calls whose results the model has not been given."""
    cut: Cut | None = None
    """The last that an earlier run of the conversation made."""
    input_wholes: dict[str, str] | None = None
    """See `Transcript.wholes`."""
    input_detached: list[str] | None = None
    """See `Transcript.detached_calls`."""

    def encode(self) -> str:
        return self.model_dump_json(exclude={name for name, value in self if value is None})
