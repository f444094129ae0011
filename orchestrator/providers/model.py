"""One try at one model. Whether to wait, try again or ask another is for the caller to decide."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from toolrelay.config.models import ModelConfig
from toolrelay.jsontext import to_bytes

from .apis import APIS
from .endpoint import Endpoint
from .failures import ErrorType, ModelError, UnusableCall, encode
from .history import origin
from .records import Adjustment, Prompt, Reply, Request
from .request import build_request, forces_a_call
from .sent import describe

_ALWAYS_NEEDED = {Adjustment.TO_RESPONSES, Adjustment.NO_LOOSE_PATTERNS}
"""A server that has asked for one of these gets it in every later request."""


class Exchange(NamedTuple):
    outcome: Reply | ModelError
    """A reply to act on, or why there is none."""
    adjustments: frozenset[Adjustment]
    """With the prompt and the model, all that `build_request` needs to give the request again."""


class Model:
    def __init__(self, config: ModelConfig, endpoint: Endpoint, timeout: float) -> None:
        self.config = config
        self.endpoint = endpoint
        self.origin = origin("any", config)
        self.has_answered = False
        self.describe = cache(partial(describe, config))
        """How a request with these adjustments was made: see `Sent`."""
        self._timeout = timeout
        self._learnt: set[Adjustment] = set()

    async def try_once(
        self,
        prompt: Prompt,
        *,
        as_fallback: bool = False,
        on_delta: Callable[[str], None] | None = None,
        seconds: float | None = None,
    ) -> Exchange:
        """Where the server says what it wants instead, that request follows in the same try."""
        adjustments = frozenset([Adjustment.FALLBACK] if as_fallback else []) | self._learnt
        while True:
            try:
                request = build_request(prompt, self.config, adjustments)
                reply = await self._send(request, prompt, on_delta, seconds or self._timeout)
                return Exchange(_require_substance(reply, adjustments), adjustments)
            except ModelError as error:
                if wanted := self._adjustment_for(error, prompt, adjustments):
                    adjustments |= {wanted}
                    self._learnt |= {wanted} & _ALWAYS_NEEDED
                    continue
                if error.type == ErrorType.NOT_FOUND:  # A gateway may lack the route.
                    self._learnt.discard(Adjustment.TO_RESPONSES)
                error.has_answered = self.has_answered
                return Exchange(error, adjustments)

    async def _send(
        self,
        request: Request,
        prompt: Prompt,
        on_delta: Callable[[str], None] | None,
        seconds: float,
    ) -> Reply:
        api = APIS[request.api]
        try:
            reply = await self.endpoint.complete(
                api.path,
                _encode_body(request),
                seconds,
                joiner=api.joiner,
                read=partial(api.read_reply, prompt=prompt, request=request),
                on_delta=on_delta if prompt.stream else None,  # Some servers stream unasked.
            )
        except UnusableCall:
            if prompt.tool_choice != "none":
                raise
            # We would have dropped the call anyway, which leaves an empty reply.
            reply = Reply(message={"role": "assistant", "content": ""})
        self.has_answered = True
        if price := self.config.price:
            cost = f"{price.cost(reply.usage):f}"
            return replace(reply, usage=reply.usage.model_copy(update={"cost": cost}))
        return reply

    def _adjustment_for(
        self, error: ModelError, prompt: Prompt, made: frozenset[Adjustment]
    ) -> Adjustment | None:
        api = "responses" if Adjustment.TO_RESPONSES in made else self.config.api
        possible = {
            Adjustment.TO_RESPONSES: api == "chat" and not self.config.api_chosen,
            Adjustment.NO_NATIVES: api != "chat" and prompt.natives,
            Adjustment.NO_FORCED_CHOICE: api == "anthropic"
            and forces_a_call(prompt.tool_choice) is not None,
            Adjustment.NO_LOOSE_PATTERNS: prompt.tools,
        }
        wanted = error.adjustment if error.adjustment and possible[error.adjustment] else None
        # Servers have too many ways to say that they cannot enforce a schema.
        if not wanted and prompt.answer_schema and error.type == ErrorType.BAD_REQUEST:
            wanted = Adjustment.NO_FORMAT
        return None if wanted in made else wanted


def _encode_body(request: Request) -> bytes:
    try:
        return to_bytes(request.body)
    except ValueError:
        return encode(request.body)  # This raises the run's error.


def _require_substance(reply: Reply, adjustments: frozenset[Adjustment]) -> Reply:
    if reply.calls or reply.cut_off:
        return reply
    if Adjustment.NO_FORCED_CHOICE in adjustments:
        error = ModelError(
            ErrorType.BAD_REPLY,
            "This model cannot be forced to call a tool, and made no call when asked to: "
            "leave `tool_choice` out, or use another model.",
        )
    elif reply.text:
        return reply
    else:
        error = ModelError(
            ErrorType.EMPTY_REPLY,
            "The model replied with nothing to act on: check that it supports tool calls.",
        )
    error.reply = reply
    raise error
