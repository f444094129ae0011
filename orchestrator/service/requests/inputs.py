"""The bodies of requests that start a run. No message here quotes a value: it may be a secret."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError, to_json

from toolrelay.records import Message
from toolrelay.records.runs import NOT_MODEL_PARAMS
from toolrelay.spelling import nearest
from toolrelay.store.names import MAX_FILES

from .history import find_flaw

MAX_NAME_CHARS = 256
MAX_CONTEXT_BYTES = 64 * 1024
MAX_SCHEMA_BYTES = 64 * 1024
MAX_METADATA_BYTES = 16 * 1024


def _refusal(message: str, within: str = "") -> PydanticCustomError:
    """`within` goes on from the field's own name, as in `input` and `[2].role`."""
    return PydanticCustomError("refused", "{message}", {"message": message, "within": within})


def _at_most(limit: int) -> AfterValidator:
    def check(value: dict[str, Any]) -> dict[str, Any]:
        if len(to_json(value)) > limit:
            raise _refusal(f"Must be at most {limit} bytes as JSON.")
        return value

    return AfterValidator(check)


def _check_model_params(params: dict[str, Any]) -> dict[str, Any]:
    for name, remedy in NOT_MODEL_PARAMS.items():
        if name in params:
            raise _refusal(f"Cannot be set here: {remedy}.", f".{name}")
    return params


def _checked_input(sent: object) -> str | list[Message]:
    """In place of the union's own check, which reports an error for each of its members."""
    if not isinstance(sent, str | list) or not sent:
        raise _refusal("Must be text or a list of messages, and not empty.")
    if isinstance(sent, list):
        for index, message in enumerate(sent):
            if not isinstance(message, dict):
                raise _refusal("Must be an object with `role` and `content`.", f"[{index}]")
        if flaw := find_flaw(sent):
            raise _refusal(flaw.message, flaw.field)
    return sent


ModelParams = Annotated[dict[str, Any], AfterValidator(_check_model_params)]
Secrets = Annotated[
    dict[str, str],
    _at_most(MAX_CONTEXT_BYTES),
    Field(
        description="What tools get as `ctx.secrets`, such as tokens. They are never compared or "
        "archived, and are deleted when the run and its calls have ended.",
    ),
]
Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_CHARS)]


class Body(BaseModel):
    """A request's body: an unknown field is refused, and null is the same as leaving one out."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _known_and_given(cls, sent: object) -> object:
        if not isinstance(sent, dict):
            return sent
        # Only the first: a body could hold a great many.
        if (
            unknown := next((name for name in sent if name not in cls.model_fields), None)
        ) is not None:
            near = nearest(unknown, cls.model_fields)
            hint = f"did you mean `{near}`?" if near else f"use {', '.join(cls.model_fields)}."
            raise _refusal(f"There is no such field: {hint}", f".{unknown}")
        return {name: value for name, value in sent.items() if value is not None}


class _Start(Body):
    tools: list[Name] = Field(
        max_length=1024,
        fail_fast=True,
        description='Names or patterns; `["*"]` is all. A call to any other tool is `invalid`.',
    )
    context: Annotated[dict[str, Any], _at_most(MAX_CONTEXT_BYTES)] = Field(
        default_factory=dict,
        repr=False,
        description="What tools get as `ctx.values`. The model can neither read nor set it.",
    )
    customer: Name | None = Field(
        default=None, description="Your id for whom the run is for. The model never sees it."
    )
    priority: Literal["normal", "low"] = Field(
        default="normal", description="`low` is for bulk work, which yields to your other runs."
    )
    secrets: Secrets = Field(default_factory=dict, repr=False)
    files: list[Name] = Field(
        default_factory=list,
        max_length=MAX_FILES,
        fail_fast=True,
        description="Ids from `POST /v1/files`. The model is told their ids and names.",
    )
    conversation_id: Name | None = Field(
        default=None,
        description="Send the same id with every run of a conversation. A repeated call is "
        "recognised within one. By default, that of the run whose messages `input` goes on from, "
        "or else the run's own id.",
    )
    metadata: Annotated[dict[str, Any], _at_most(MAX_METADATA_BYTES)] = Field(
        default_factory=dict, description="Your own labels, given back with the run."
    )
    run_timeout: float | None = Field(
        default=None, gt=0, le=365 * 86400, description="Seconds, not counting waits for a person."
    )
    webhook_url: str | None = Field(
        default=None, max_length=2048, description="On a host in `TOOLRELAY_WEBHOOK_HOSTS`."
    )


class RunRequest(_Start):
    """A question for the model, and the tools that it may call."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"input": "What is 17 times 23?", "tools": ["*"]}]}
    )

    tools: list[Name] = Field(
        default_factory=list,
        max_length=1024,
        fail_fast=True,
        description='Names or patterns; `["*"]` is all. Required without `previous_run_id`.',
    )
    previous_run_id: Name | None = Field(
        default=None,
        description="Go on from this ended run. `input` holds only what is new, and other fields "
        "are inherited unless given, except `secrets`, `metadata`, `tool_choice` and "
        "`output_schema`.",
    )
    input: str | list[Message] = Field(
        description="A user's message, or Chat Completions messages to go on from."
    )
    instructions: str | None = Field(default=None, description="The system message.")
    model: Name | None = Field(default=None, description="By default, `TOOLRELAY_MODEL`.")
    tool_choice: str | dict[str, Any] | None = Field(
        default=None,
        description="As in Chat Completions. A forced choice holds for the first turn only.",
    )
    max_iterations: int = Field(
        default=10,
        ge=1,
        le=1000,
        description="Model turns with calls. The model is then asked once more, with no calls "
        "allowed, for its best answer.",
    )
    max_tool_calls: int | None = Field(
        default=None, ge=0, le=10**6, description="A call past this many is `invalid`."
    )
    max_total_tokens: int | None = Field(
        default=None, ge=1, le=10**12, description="For the whole run, with its sub-agents."
    )
    on_tool_failure: Literal["report", "fail"] = Field(
        default="report", description="Tell the model of a call that failed, or fail the run."
    )
    model_params: ModelParams = Field(
        default_factory=dict,
        description="Passed to the model, such as `temperature`. Never `model`, `messages`, "
        "`tools`, `tool_choice`, `functions`, `function_call`, `stream` or `n`.",
    )
    stream: bool = Field(default=False, description="Emit `model.delta` events.")
    output_schema: Annotated[dict[str, Any], _at_most(MAX_SCHEMA_BYTES)] | None = Field(
        default=None, description="A JSON Schema for the answer, which is then in `output_parsed`."
    )

    @model_validator(mode="after")
    def _require_tools(self) -> Self:
        if self.previous_run_id is None and "tools" not in self.model_fields_set:
            raise _refusal('Field required: give names or patterns, such as ["*"].', ".tools")
        return self

    @field_validator("input", mode="wrap")
    @classmethod
    def _check_input(cls, sent: object, _: ValidatorFunctionWrapHandler) -> object:
        return _checked_input(sent)

    @field_validator("tool_choice", mode="before")
    @classmethod
    def _check_tool_choice(cls, sent: object) -> object:
        if not isinstance(sent, str | dict):
            raise _refusal('Must be "auto", "none", "required" or an object that names a tool.')
        return sent


class MessageRequest(Body):
    """What a user says next."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"input": "Actually, only 2025."}]})

    input: str | list[Message] = Field(
        description="The text, or Chat Completions messages with the role `user`."
    )
    files: list[Name] = Field(
        default_factory=list,
        max_length=MAX_FILES,
        fail_fast=True,
        description="Ids from `POST /v1/files`. The model is told their ids and names.",
    )
    secrets: Secrets = Field(default_factory=dict, repr=False)

    @field_validator("input", mode="wrap")
    @classmethod
    def _check_input(cls, sent: object, _: ValidatorFunctionWrapHandler) -> object:
        checked = _checked_input(sent)
        for index, message in enumerate(checked if isinstance(checked, list) else ()):
            if message["role"] != "user":
                raise _refusal("Must be `user`.", f"[{index}].role")
        return checked

    def messages(self) -> list[Message]:
        said = self.input
        return [{"role": "user", "content": said}] if isinstance(said, str) else said


class ForkRequest(Body):
    """Ask again from one of a run's turns. What is left out is as in that run."""

    iteration: int = Field(ge=1, le=10**6, description="The turn to ask for again, from 1.")
    model: Name | None = None
    instructions: str | None = None
    tools: list[Name] | None = Field(default=None, max_length=1024, fail_fast=True)
    model_params: ModelParams | None = None
    secrets: Secrets = Field(default_factory=dict, repr=False)


class ToolCallsRequest(_Start):
    """The calls that the caller's own model asked for."""

    tool_calls: list[dict[str, Any]] = Field(
        min_length=1,
        max_length=1024,
        fail_fast=True,
        description="Chat Completions tool calls, or `function_call` items for `format=responses`.",
    )


class RetryRequest(Body):
    """Which failed calls to run again."""

    tool: Name
    since: AwareDatetime
    until: AwareDatetime = Field(
        description="Set it to when you began, and keep it, so that no retry is itself retried."
    )
    customer: Name | None = None
    error_type: Name | None = None
    error_group: Name | None = Field(default=None, description="The id of one of its groups.")
    cursor: str | None = Field(default=None, pattern=r"^[0-9]{16}$")
    include_uncertain: StrictBool = Field(
        default=False, description="Also retry the calls that may have had their effect."
    )
    dry_run: StrictBool = Field(default=False, description="Only count them.")


class ErasureRequest(Body):
    """What to erase, within the key's tenant. Give exactly one."""

    customer: Name | None = None
    conversation_id: Name | None = None
    run_id: Name | None = None
    older_than: float | None = Field(
        default=None, ge=0, le=10**10, description="Seconds. It takes only runs that have ended."
    )

    @model_validator(mode="after")
    def _require_one(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise _refusal("Give one of customer, conversation_id, run_id and older_than.")
        return self


StartBody = RunRequest | ToolCallsRequest
