"""One try at one model. Whether to wait, try again or ask another is for the caller to decide."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import structlog
from cachetools import LRUCache

from toolrelay.config.models import ModelConfig
from toolrelay.jsontext import to_bytes
from toolrelay.records import ToolSpec, Usage

from .apis import APIS
from .calls import with_real_names
from .endpoint import Endpoint
from .estimates import raise_if_prompt_was_cut
from .failures import ErrorType, ModelError, UnusableCall, encode
from .history import origin
from .mending.culprits import Culprits, may_be_one_tool, naming
from .mending.memory import Memory, Scope
from .mending.mender import Mender
from .mending.rewrites import is_asked_in_words
from .params import forces_a_call
from .records import Adjustment, Adjustments, Prompt, Reply, Request
from .request import build_request
from .sent import describe

log = structlog.get_logger()

_NO_PARALLEL_FIELD = Adjustment.NO_FIELD.of("parallel_tool_calls")
_DESCRIPTIONS_KEPT = 64
_PROBE_TOKENS = 16
_LIMITS_KEPT = 4096


class Exchange(NamedTuple):
    outcome: Reply | ModelError
    """A reply to act on, or why there is none."""
    adjustments: Adjustments
    """With the prompt and the model, all that `build_request` needs to give the request again."""


class Model:
    def __init__(self, config: ModelConfig, endpoint: Endpoint, timeout: float) -> None:
        self.config = config
        self.endpoint = endpoint
        self.origin = origin("any", config)
        self.has_answered = False
        self.describe = lru_cache(_DESCRIPTIONS_KEPT)(partial(describe, config))
        """How a request with these adjustments was made: see `Sent`."""
        self._timeout = timeout
        self._memory = Memory()
        self._culprits = Culprits()
        self._named_limits: LRUCache[str, int] = LRUCache(_LIMITS_KEPT)

    def context_tokens(self, tenant: str) -> int | None:
        """Its limit, as the models file gives it or as its server has named it to this tenant."""
        return self._named_limits.get(tenant, self.config.context_tokens)

    def learn_limit(self, tenant: str, tokens: int) -> None:
        self._named_limits[tenant] = min(tokens, self.context_tokens(tenant) or tokens)

    async def try_once(
        self,
        prompt: Prompt,
        *,
        as_fallback: bool = False,
        on_delta: Callable[[str], None] | None = None,
    ) -> Exchange:
        """Where a refusal can be mended, the mended request follows in the same try."""
        adjustments = self._memory.recall(prompt)
        if as_fallback:
            adjustments |= {Adjustment.FALLBACK}
        outcome = await self._ask(prompt, adjustments, on_delta, self._timeout)
        if isinstance(outcome, Reply):
            return Exchange(outcome, adjustments)
        mender = Mender(prompt, self.config, adjustments)
        ask = partial(self._ask, on_delta=on_delta, seconds=self._timeout)
        return await self._mend(mender, outcome, ask, thorough=False)

    async def check(self, tools: Sequence[ToolSpec], seconds: float) -> dict[str, str]:
        """Ask with these tools as they are written, and raise ModelError if that fails.

        Gives the tools that had to be mended, each with what the server said of it.
        """
        prompt, ask = self._greeting(tools), partial(self._ask, on_delta=None, seconds=seconds)
        mender = Mender(
            prompt, self.config, self._memory.recall(prompt) & {Adjustment.TO_RESPONSES}
        )
        outcome = await ask(prompt, mender.adjustments)
        if isinstance(outcome, ModelError):
            outcome, _ = await self._mend(mender, outcome, ask, thorough=True)
        if isinstance(outcome, ModelError) and outcome.reply is None:
            raise outcome
        return mender.refused_tools

    async def _mend(
        self,
        mender: Mender,
        error: ModelError,
        ask: Callable[[Prompt, Adjustments], Awaitable[Reply | ModelError]],
        *,
        thorough: bool,
    ) -> Exchange:
        async def refuses(tools: Sequence[ToolSpec]) -> bool:
            probe = replace(self._greeting(tools), params={"max_completion_tokens": _PROBE_TOKENS})
            outcome = await ask(probe, mender.adjustments)
            return isinstance(outcome, ModelError) and outcome.type == ErrorType.BAD_REQUEST

        while error.complaint:
            complaint = mender.complaint(error)
            mending = mender.mend(complaint)
            if not mending and may_be_one_tool(complaint, thorough=thorough):
                found = await self._culprits.find(mender.prompt.tools, refuses)
                mending = mender.mend(complaint := replace(complaint, found_tool=found))
            if not mending:
                error = naming(complaint.tool, error) if complaint.tool else error
                break
            log.info("model.mending", model=self.config.name, refusal=mending.name)
            outcome = await ask(mender.prompt, mender.adjustments)
            if isinstance(outcome, Reply):
                mender.teach(self._memory)
                return Exchange(outcome, mender.adjustments)
            error = outcome
        if error.type == ErrorType.NOT_FOUND:  # A gateway may lack the route.
            self._memory.forget(Scope.TENANT, mender.prompt, Adjustment.TO_RESPONSES)
        error.has_answered = self.has_answered
        return Exchange(error, mender.adjustments)

    def _greeting(self, tools: Sequence[ToolSpec]) -> Prompt:
        messages = [{"role": "user", "content": "Reply with OK."}]
        return Prompt(self.config.name, messages, tools, None, {}, False, max_calls=1, taken_ids=())

    async def _ask(
        self,
        prompt: Prompt,
        adjustments: Adjustments,
        on_delta: Callable[[str], None] | None,
        seconds: float,
    ) -> Reply | ModelError:
        try:
            request = build_request(prompt, self.config, adjustments)
            if _NO_PARALLEL_FIELD in adjustments and not self._allows_parallel_calls(prompt):
                prompt = replace(prompt, max_calls=1)
            reply = await self._send(request, prompt, on_delta, seconds)
            return _require_substance(reply, prompt, adjustments)
        except ModelError as error:
            error.usage = error.usage and self._priced(error.usage)
            return error

    def _allows_parallel_calls(self, prompt: Prompt) -> bool:
        return (self.config.model_params | prompt.params).get("parallel_tool_calls") is not False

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
        except UnusableCall as error:
            if prompt.tool_choice != "none":
                raise
            # We would have dropped the call anyway, which leaves an empty reply.
            reply = Reply(
                message={"role": "assistant", "content": ""}, usage=error.usage or Usage()
            )
        self.has_answered = True
        raise_if_prompt_was_cut(prompt, reply, self.endpoint.port)
        if request.renamings and reply.calls:
            reply = with_real_names(reply, request.renamings)
        return replace(reply, usage=self._priced(reply.usage)) if self.config.price else reply

    def _priced(self, usage: Usage) -> Usage:
        price = self.config.price
        return usage.model_copy(update={"cost": f"{price.cost(usage):f}"}) if price else usage


def _encode_body(request: Request) -> bytes:
    try:
        return to_bytes(request.body)
    except ValueError:
        return encode(request.body)  # This raises the run's error.


def _require_substance(reply: Reply, prompt: Prompt, adjustments: Adjustments) -> Reply:
    if reply.cut_off:
        return reply
    if adjustments and is_asked_in_words(prompt, adjustments) and not _obeys(reply, prompt):
        error = ModelError(
            ErrorType.BAD_REPLY,
            "This model cannot be forced to call a tool, and did not make the call when asked to: "
            "leave `tool_choice` out, or use another model.",
        )
    elif reply.calls or reply.text:
        return reply
    else:
        error = ModelError(
            ErrorType.EMPTY_REPLY,
            "The model replied with nothing to act on: check that it supports tool calls.",
        )
    error.reply = reply
    raise error


def _obeys(reply: Reply, prompt: Prompt) -> bool:
    allowed = forces_a_call(prompt.tool_choice)
    return bool(reply.calls) and (not allowed or all(call.name in allowed for call in reply.calls))
