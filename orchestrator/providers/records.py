"""What the loop asks of the model, and what it gets back.

Each turn makes one of each, so they are not frozen, which would triple that cost.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from toolrelay.config.settings import ModelApi
from toolrelay.records import Message, ToolSpec, Usage
from toolrelay.schemas.renaming import Renaming

Adjustments = frozenset[str]
"""Each is an `Adjustment`, or one with its subject, such as `no_field:temperature`."""


@dataclass(slots=True)
class Prompt:
    """One turn's question, in the form of Chat Completions whichever API will carry it."""

    model: str
    messages: list[Message]
    tools: Sequence[ToolSpec]
    tool_choice: str | dict[str, Any] | None
    params: dict[str, Any]
    stream: bool
    max_calls: int
    """How many calls of the reply to keep."""
    taken_ids: Collection[str]
    """The call ids that the run has used so far."""
    natives: Mapping[int, str] = field(default_factory=dict)
    """The `Reply.native` of earlier turns, by the index of their message."""
    failed_calls: Collection[str] = ()
    """The ids of the calls whose result is an error."""
    detached_calls: Collection[str] = ()
    """The ids of the calls whose answer says that their result will follow."""
    answer_schema: dict[str, Any] | None = None
    """For a turn that may only answer: a schema that the server should enforce, if it can."""
    conversation: str = ""
    """Names the conversation, and no other tenant's."""
    tenant: str = ""


class Adjustment(StrEnum):
    """A way in which a request departs from what the prompt and the model's settings say."""

    FALLBACK = "fallback"
    """The run named another model, so all that was particular to that one is left out."""
    TO_RESPONSES = "to_responses"
    """The server said that this model must be asked at /v1/responses."""
    NO_NATIVES = "no_natives"
    """The server refused its own earlier reasoning, so the history goes in the neutral form."""
    NO_FORCED_CHOICE = "no_forced_choice"
    """The server refused to force a tool call, so the model is asked for one in words."""
    NO_FORMAT = "no_format"
    """The server refused to enforce the answer's schema, which the model has in words too."""
    NO_LOOSE_PATTERNS = "no_loose_patterns"
    """The server refused a `pattern` without both `^` and `$`, so those go in words."""
    NO_ALLOWED_TOOLS = "no_allowed_tools"
    """Only the allowed tools are offered."""
    NO_TOOL_CHOICE = "no_tool_choice"
    """The field is left out, and what it demands is said in words."""
    NO_FIELD = "no_field"
    """Its subject is a parameter, which is left out."""
    ONE_SAMPLER = "one_sampler"
    """`top_p` is left out where there is a `temperature`."""
    CAP_NAMED = "cap_named"
    """Its subject is the one name under which the cap on tokens is sent."""
    MAX_TOKENS = "max_tokens"
    """Its subject is the highest cap that the server takes."""
    NO_MESSAGE_FIELD = "no_message_field"
    """Its subject is a field of earlier messages or their calls, which is left out."""
    SIGNED_CALLS = "signed_calls"
    """A call with no thought signature gets Gemini's stand-in for one."""
    REASONING_CONTENT = "reasoning_content"
    """An earlier reply with no `reasoning_content` gets an empty one."""
    SHORT_IDS = "short_ids"
    """The ids of calls are nine letters and digits."""
    NO_USER_AFTER_TOOL = "no_user_after_tool"
    """A short reply goes between a turn's results and the message that has their images."""
    NO_DEVELOPER_ROLE = "no_developer_role"
    FILES_AS_TEXT = "files_as_text"
    """A text file in a message is sent as text."""
    PLAIN_NAMES = "plain_names"
    """Arguments such as `$top` get other names, as they always do on Messages."""
    NO_STRICT = "no_strict"
    NO_KEYWORD = "no_keyword"
    """Its subject is a keyword of JSON Schema, which goes in words."""
    SCHEMA_IN_WORDS = "schema_in_words"
    """Its subject is a tool's name and version."""
    MAX_IMAGES = "max_images"
    """Its subject is how many images are sent, the newest first."""
    MAX_SIDE = "max_side"
    """Its subject is the most pixels that an image may have on one side."""
    NO_IMAGE = "no_image"
    """Its subject is a digest of an image, which is left out."""

    def of(self, subject: object) -> str:
        return f"{self}:{subject}"

    def subjects(self, adjustments: Adjustments) -> set[str]:
        start = self.of("")
        return {each.removeprefix(start) for each in adjustments if each.startswith(start)}

    def least(self, adjustments: Adjustments) -> int | None:
        return min(map(int, self.subjects(adjustments)), default=None)


@dataclass(slots=True, kw_only=True)
class Request:
    api: ModelApi
    body: dict[str, Any]
    prefix: str
    """A digest of all that must be unchanged for the reply's native form to be sent back."""
    adjustments: Adjustments
    renamings: Mapping[str, Renaming]
    """By tool, for those whose arguments the model knows by other names."""


@dataclass(slots=True)
class RequestedCall:
    id: str
    """Unique in the run."""
    name: str
    """As sent, and not yet checked against the tools; empty if there was none."""
    arguments: str
    """A JSON object, or the original text if there is a `problem`."""
    problem: str | None
    """Tells the model why the arguments can't be used."""


@dataclass(slots=True, kw_only=True)
class Reply:
    message: Message
    """The assistant message in the neutral form."""
    text: str | None = None
    calls: Sequence[RequestedCall] = ()
    cut_off: str | None = None
    """The run's `stop_reason` if the reply may not be whole. There are then no calls."""
    usage: Usage = field(default_factory=Usage)
    estimated_tokens: int = 0
    """For a run with a limit on tokens: a guess at those that `usage` leaves out."""
    note: str | None = None
    """For the model: to be appended to the turn's last tool message."""
    finish_reason: str | None = None
    native: str | None = None
    """The turn as the provider sent it, to be stored beside `message`."""
    refused: bool = False
    """The text is the model's refusal."""
    response_id: str | None = None
    response_model: str | None = None
    """What the server calls the model that answered."""
    fingerprint: str = ""
    """What the server says of its own software."""
