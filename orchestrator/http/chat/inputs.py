"""A chat request, and the run that it asks for."""

from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from toolrelay.records import Message

from ...service.errors import InvalidRequest
from ...service.requests.inputs import Name, RunRequest
from ..headers import CONTEXT

_OWN_TOOLS = (
    "This endpoint offers the model the fleet's tools and runs them, so it takes none of yours. "
    "To keep your own loop, ask your model directly and send its calls to /v1/tool-calls."
)
_LIMITS = {"max_iterations", "max_tool_calls", "max_total_tokens", "run_timeout"}
_AS_FOR_A_RUN = "Not one of OpenAI's fields: as in `POST /v1/runs`."


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(BaseModel):
    """OpenAI's request. Any other field, such as `temperature`, is passed to the model."""

    model_config = ConfigDict(
        extra="allow",
        hide_input_in_errors=True,
        json_schema_extra={"examples": [{"messages": [{"role": "user", "content": "17 * 23?"}]}]},
    )

    messages: list[Message] = Field(min_length=1, fail_fast=True)
    model: Name | None = Field(default=None, description="By default, `TOOLRELAY_MODEL`.")
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    tool_choice: Any = Field(default=None, description="Among the fleet's tools.")
    n: int | None = Field(default=None, description="Only 1.")
    tools: list[Any] | None = Field(default=None, description="Must be empty.")
    functions: list[Any] | None = Field(default=None, description="Must be empty.")
    function_call: Any = Field(default=None, description="Must be null.")
    max_iterations: int | None = Field(default=None, description=_AS_FOR_A_RUN)
    max_tool_calls: int | None = Field(default=None, description=_AS_FOR_A_RUN)
    max_total_tokens: int | None = Field(default=None, description=_AS_FOR_A_RUN)
    run_timeout: float | None = Field(default=None, description=_AS_FOR_A_RUN)

    @property
    def wants_usage(self) -> bool:
        return bool(self.stream_options and self.stream_options.include_usage)


def as_run(
    chat: ChatRequest,
    context: dict[str, Any],
    conversation_id: str | None,
    customer: str | None,
    tools: list[str],
) -> RunRequest:
    for field in ("tools", "functions", "function_call"):
        if getattr(chat, field):
            raise InvalidRequest(field, _OWN_TOOLS)
    if chat.n not in (None, 1):
        raise InvalidRequest("n", "Must be 1: each further choice would run the tools again.")
    params = {name: value for name, value in (chat.model_extra or {}).items() if value is not None}
    # What a model says before its calls would spoil JSON, so that is sent only once it is known.
    prose = params.get("response_format", {"type": "text"}) == {"type": "text"}
    try:
        return RunRequest(
            input=chat.messages,
            tools=tools,
            model=chat.model,
            tool_choice=chat.tool_choice,
            model_params=params,
            stream=bool(chat.stream) and prose,
            context=context,
            conversation_id=conversation_id,
            customer=customer,
            **chat.model_dump(include=_LIMITS),
        )
    except ValidationError as error:
        as_sent: dict[int | str, str] = {"input": "messages", "context": CONTEXT}
        raise RequestValidationError(
            [
                {**each, "loc": ("body", *(as_sent.get(step, step) for step in each["loc"]))}
                for each in error.errors(include_input=False)
            ]
        ) from None
