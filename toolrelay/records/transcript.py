"""The messages of a run."""

from typing import Any, Literal

Message = dict[str, Any]
"""One OpenAI Chat Completions message."""


Format = Literal["chat", "responses"]
"""OpenAI's Chat Completions or Responses API."""

CORRECTION = "That answer cannot be used, because it does not fit the JSON Schema."
"""How the message begins that asks the model to give its answer again."""

READ_RESULT = "toolrelay_read_result"
CANCEL_CALL = "toolrelay_cancel_call"
"""toolrelay's own two tools for the model."""

# These are in a request to a model only, and never among a run's messages.
IMAGES_OF = "From the result of the call {}:"
BEFORE_IMAGES = "(I will look at the images.)"
CALL_FIRST = "Call {} before you answer."
ANSWER_NOW = "Answer now, and call no tools."
