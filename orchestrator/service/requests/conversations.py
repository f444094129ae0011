"""Finding the conversation of a request that sends a history, and names no conversation.

The index gives the runs of the same caller that were asked the same, and their messages then
decide. A request joins a conversation only if no other could be the one that it goes on from.

A history may have another system prompt or an edited later message. It may lack the oldest
messages, if three earlier user messages are left. In a new conversation `dedupe` starts afresh, but
a doubt still stops its repeat.
"""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from toolrelay.jsontext import digest
from toolrelay.ledger import Ledger
from toolrelay.ledger.new_run import NewRun, Unplaced
from toolrelay.ledger.runs import StoredRun
from toolrelay.ledger.transcripts.histories import Candidate, Candidates, answer_digest
from toolrelay.records import Message, RunStatus

from ...offload import offload
from ..caller import Caller
from ..errors import NotFound, Unavailable
from .utterances import Exchange, exchanges_in, is_from_user, preamble_of, question_of

# Only the last few questions, since a client may drop the oldest messages of a long conversation.
_INDEXED_QUESTIONS = 3
# The last few messages may have started no run, as when their requests were refused.
_MAX_LOOKBACK = 4
_MAX_CANDIDATES = 16
_MAX_EARLIER_PARAGRAPHS = 16
_READ_SECONDS = 5


class _Request(NamedTuple):
    preamble: str
    exchanges: list[Exchange]
    conversation_id: str | None = None
    """The one that it names."""


class _Earlier(NamedTuple):
    stored: StoredRun
    preamble: str
    exchanges: list[Exchange]

    @classmethod
    def of(cls, stored: StoredRun) -> "_Earlier":
        history = stored.transcript.history()
        return cls(stored, preamble_of(history), exchanges_in(history))


class _Place(NamedTuple):
    conversation_id: str | None = None
    unplaced: Unplaced | None = None
    branch: str | None = None
    match: StoredRun | None = None


def asker_of(caller: Caller, run: NewRun) -> list[Any]:
    """What all the requests of one conversation share."""
    params = run.plan.model_params
    person = params.get("user"), params.get("safety_identifier")
    return [caller.name, run.tenant, run.customer, run.context, *person]


def asked_in(messages: Sequence[Message], asker: list[Any]) -> str | None:
    """The digest under which a run with this input is indexed."""
    last = [message for message in messages if is_from_user(message)][-_INDEXED_QUESTIONS:]
    return _asked(asker, [question_of(message) for message in last]) if last else None


def _asked(asker: list[Any], questions: Sequence[str]) -> str:
    return digest(asker, questions[-_INDEXED_QUESTIONS:])[:20]


class Conversations:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    async def place(
        self, caller: Caller, run: NewRun, size: int, *, named: str | None = None
    ) -> tuple[NewRun, StoredRun | None]:
        """The run, in the conversation that its input goes on from, and the run that shows this.

        `size` is its request's. With `named`, only that conversation's runs are considered.
        """
        messages = run.plan.input
        exchanges = await offload(partial(exchanges_in, messages), size=size)
        if exchanges and not exchanges[-1].followed:
            exchanges.pop()  # The new message. Asking the same again does not continue a run.
        asker, preamble, place = asker_of(caller, run), preamble_of(messages), _Place()
        for count in range(len(exchanges), max(len(exchanges) - _MAX_LOOKBACK, 0), -1):
            request = _Request(preamble, exchanges[:count], named)
            questions = [each.question for each in request.exchanges[-_INDEXED_QUESTIONS:]]
            try:
                found = await self._find(run.tenant, _asked(asker, questions), request, size)
            except _Unreadable:
                # It stays out of the index, so that the next message finds the true conversation.
                return replace(run, unplaced="unchecked", asked_digest=None), None
            place = found._replace(unplaced=found.unplaced or place.unplaced)
            if place.conversation_id:
                break
        conversation_id = place.conversation_id or run.conversation_id
        placed = replace(
            run, conversation_id=conversation_id, unplaced=place.unplaced, branch=place.branch
        )
        return placed, place.match

    async def _find(self, tenant: str, asked: str, request: _Request, size: int) -> _Place:
        find = partial(self._ledger.runs.histories.find, asked, limit=_MAX_CANDIDATES)
        alike = await find()
        if not alike.runs:
            if alike.archive_down:
                raise _Unreadable
            return _Place()
        answers = await offload(partial(_possible_answers, request.exchanges[-1]), size=size)
        exact = await find(answers) if alike.more and answers else alike
        exact = exact._replace(runs=[run for run in exact.runs if run.answer in answers])
        # With no such answer, the client got none, or only a part, or has changed it.
        found = exact if exact.runs else alike
        has_calls = len(request.exchanges) > 1 or any(run.call_count for run in found.runs)
        if found.archive_down and not has_calls:
            return _Place()  # An opening such as "Hi" may be anyone's, and has done nothing.
        if match := await self._match(tenant, found, request, size):
            return _Place(
                match.summary.conversation_id, match.unplaced and "ambiguous", match.branch, match
            )
        if found.archive_down:
            raise _Unreadable
        return _Place(unplaced="ambiguous" if has_calls else None)

    async def _match(
        self, tenant: str, found: Candidates, request: _Request, size: int
    ) -> StoredRun | None:
        if found.more and not request.exchanges[-1].call_ids:
            return None
        try:
            async with asyncio.timeout(_READ_SECONDS):
                read = [await self._read(tenant, run) for run in found.runs]
        except (Unavailable, TimeoutError):
            raise _Unreadable from None
        named = request.conversation_id
        stored = [each for each in read if each and named in (None, each.summary.conversation_id)]
        choose = partial(_choose, request, stored, is_complete=not found.more)
        return await offload(choose, size=size * len(stored))

    async def _read(self, tenant: str, run: Candidate) -> StoredRun | None:
        try:
            return await self._ledger.runs.stored(run.run_id, tenant=tenant)
        except NotFound:  # It has just expired, or been erased.
            return None


class _Unreadable(Exception):
    """The database or the store is down, and may hold the run that the request goes on from."""


def _possible_answers(exchange: Exchange) -> list[str]:
    """A stream puts what the model said before its calls in paragraphs ahead of the answer."""
    paragraphs = exchange.answer.split("\n\n", _MAX_EARLIER_PARAGRAPHS) if exchange.answer else []
    ends = ("".join(paragraphs[first:]) for first in range(len(paragraphs)))
    return list(dict.fromkeys(map(answer_digest, ends)))


def _choose(request: _Request, stored: list[StoredRun], *, is_complete: bool) -> StoredRun | None:
    """The run that the request goes on from, unless one of another conversation fits as well."""
    left = [_Earlier.of(each) for each in stored]
    if not is_complete:  # Only the ids of its calls can tell a run from those that were not read.
        left = [earlier for earlier in left if _has_same_calls(request, earlier)]
    for is_closer in _TIE_BREAKS if is_complete else ():
        left = [earlier for earlier in left if is_closer(request, earlier)] or left
    if len({earlier.stored.summary.conversation_id for earlier in left}) != 1:
        return None
    return next((earlier.stored for earlier in left if _could_extend(request, earlier)), None)


def _pairs(request: _Request, earlier: _Earlier) -> list[tuple[Exchange, Exchange]]:
    """Newest first, as far back as both go."""
    return list(zip(reversed(request.exchanges), reversed(earlier.exchanges), strict=False))


def _could_extend(request: _Request, earlier: _Earlier) -> bool:
    (sent, kept), *older = _pairs(request, earlier)
    # In place of an answer that never came, a client may show its own text, such as an error.
    last_fits = earlier.stored.summary.status != RunStatus.COMPLETED or sent.could_be(kept)
    return last_fits and all(sent.could_be(kept) for sent, kept in older)


def _has_same_calls(request: _Request, earlier: _Earlier) -> bool:
    sent = [(sent, kept) for sent, kept in _pairs(request, earlier) if sent.call_ids]
    return bool(sent) and all(sent.call_ids == kept.call_ids for sent, kept in sent)


def _has_same_texts(request: _Request, earlier: _Earlier) -> bool:
    """A missing reply sets no run apart: the client may have missed any run's answer."""
    return all(
        sent.question == kept.question and sent.replies and sent.has_replies_of(kept)
        for sent, kept in _pairs(request, earlier)
    )


def _has_same_attachments(request: _Request, earlier: _Earlier) -> bool:
    sent = [(sent, kept) for sent, kept in _pairs(request, earlier) if sent.attachments]
    return bool(sent) and all(sent.attachments == kept.attachments for sent, kept in sent)


def _has_same_start(request: _Request, earlier: _Earlier) -> bool:
    same_length = len(request.exchanges) == len(earlier.exchanges)
    return same_length and request.preamble == earlier.preamble


_TIE_BREAKS: tuple[Callable[[_Request, _Earlier], bool], ...] = (
    _has_same_calls,
    _has_same_texts,
    _has_same_attachments,
    _has_same_start,
)
