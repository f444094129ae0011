"""Asking a model with as much of a conversation as it takes."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from toolrelay.ledger.transcripts.messages import Transcript
from toolrelay.ledger.transcripts.plan import Cut
from toolrelay.ledger.turns import Trimming

from ..offload import offload
from ..providers import Model, ModelError, Prompt
from ..providers.estimates import has_attachments, limit_named_in
from ..providers.failures import ErrorType
from ..providers.history import text_of
from ..providers.model import Exchange
from .trimming import Trimmer, most_for_prompt, size_of

_MAX_REFUSALS = 16
_SPARE = 0.05
"""The share by which a request may be overfull, so that the model sees some of a new result."""


class Fitted(NamedTuple):
    prompt: Prompt
    """The last that was sent."""
    exchange: Exchange
    trimming: Trimming | None = None


def is_too_long(exchange: Exchange) -> bool:
    outcome = exchange.outcome
    return isinstance(outcome, ModelError) and outcome.type == ErrorType.CONTEXT_LENGTH


async def ask_within_limit(
    whole: Prompt,
    transcript: Transcript,
    iteration: int,
    model: Model,
    ask: Callable[[Prompt], Awaitable[Exchange]],
) -> Fitted:
    """Each refusal of a request as too long lowers the limit, and a shorter request follows."""
    stored, exchange = transcript.cut(iteration), None
    known = model.context_tokens(whole.tenant)
    if stored is None and known is None:
        exchange = await ask(whole)
        if not is_too_long(exchange):
            return Fitted(whole, exchange)

    name, trimmer = model.config.name, Trimmer(whole, transcript)
    earlier = transcript.cut(iteration - 1)
    cut = start = earlier if earlier and earlier.model == name else Cut(model=name)
    prompt = whole if exchange else trimmer.apply(cut)
    params, named = model.config.model_params | whole.params, None
    is_rough = False
    for _ in range(_MAX_REFUSALS):
        size = size_of(prompt)
        if exchange and isinstance(exchange.outcome, ModelError):
            named = limit_named_in(exchange.outcome.detail) or named
            is_rough = is_rough or has_attachments(prompt)
            # The server counts in its own way, so the limit is at most our count of this request.
            cut = cut.model_copy(update={"limit": min(named or size, size, cut.limit or size)})
        limit = min(filter(None, (cut.limit, known)), default=0)
        if limit and size > (most := most_for_prompt(limit, params)):
            deeper = await offload(partial(trimmer.deepen, cut, most, int(most * _SPARE)))
            if exchange and size_of(trimmer.apply(deeper)) >= size:
                deeper = await offload(partial(trimmer.deepen, cut, most, 0))
            if size_of(shorter := trimmer.apply(deeper)) < size:
                cut, prompt = deeper, shorter
            elif exchange:
                break
        elif exchange:
            break
        exchange = await ask(prompt)
        if not is_too_long(exchange):
            break
    assert exchange is not None
    if is_rough:  # Or one large file would leave the conversation a tiny limit for good.
        cut = cut.model_copy(
            update={"limit": min(filter(None, (start.limit, named)), default=None)}
        )

    is_answered = not isinstance(exchange.outcome, ModelError)
    # A server may quote a request, and one caller's words must not change others' requests.
    if named and is_answered and not _mentions(whole, named):
        model.learn_limit(whole.tenant, named)
    if cut == (stored or Cut(model=name)):
        is_new = is_answered and cut != start
        return Fitted(prompt, exchange, Trimming(None, trimmer.describe(cut)) if is_new else None)
    left_out = trimmer.describe(cut) if is_answered and cut != start else None
    return Fitted(prompt, exchange, Trimming(cut, left_out, trimmer.hides_results(cut)))


def _mentions(prompt: Prompt, limit: int) -> bool:
    texts = [str(prompt.params), *(text_of(m.get("content")) for m in prompt.messages)]
    return any(limit_named_in(text) == limit for text in texts if str(limit)[-3:] in text)
