"""Fits a long conversation into a model's context. Only the request is trimmed, never the run.

A cut frees most of the context at once, and is stored with the run. So the requests between two
cuts share their start, which keeps the provider's cache, and each can be built again.

The oldest results are cleared first, and then the oldest turns are left out. If the newest results
do not fit by themselves, they are shortened. If the latest message alone is too long, the run fails
with `model_context_length`. A turn with a notice of a doubt stays until such turns alone would fill
the context. The ledger still stops a repeat of its call.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from toolrelay.ledger.transcripts.messages import Transcript
from toolrelay.ledger.transcripts.plan import Cut
from toolrelay.records import Message, tool_definition
from toolrelay.records.ids import call_key
from toolrelay.records.transcript import CORRECTION, READ_RESULT

from ..providers import Prompt
from ..providers.estimates import tokens_in
from ..providers.history import FOREIGN, parts_of, text_of
from .own_tools import OWN_TOOLS

_FULL = 0.85
"""The share of its limit that a request may take. The rest is for the reply and bad guesses."""
# These are shares of the room that is left beside the instructions and the tools.
_AFTER_A_CUT = 0.3
_MOST_FOR_OLD_TURNS = 0.4
_AFTER_SHORTENING = 0.8
_MOST_FOR_DOUBTS = 0.8

_SHORT_RESULT_CHARS = 300
_NOTICE_CHARS = 600
_LEFT_OUT = "[Earlier messages are left out here, since the conversation is long.]"
_TOO_LONG = "[This message is left out, since it is too long for you to read.]"
# Every notice that a call's outcome is unknown has these words, near its end. Words decide, since
# the messages that a caller sends as `input` come with no record of their calls.
_DOUBT = re.compile(
    r"may (have taken|or may not (have taken|take)) effect|call may have (been )?made"
)
_INSTRUCTS = ("system", "developer")
_CAPS = ("max_completion_tokens", "max_tokens", "max_output_tokens")


def size_of(prompt: Prompt) -> int:
    """A guess at its tokens."""
    return sum(map(tokens_in, [*prompt.messages, *map(tool_definition, prompt.tools)]))


def most_for_prompt(limit: int, params: dict[str, object]) -> int:
    """Some servers count the cap on the reply against the limit."""
    cap = max((n for name in _CAPS if isinstance(n := params.get(name), int)), default=0)
    return max(min(int(limit * _FULL), int((limit - cap) * 0.95)), limit // 2)


class Trimmer:
    def __init__(self, prompt: Prompt, transcript: Transcript) -> None:
        """`prompt` is the whole one for this transcript."""
        self._prompt = prompt
        self._added = len(prompt.messages) - len(transcript.history())
        self._history = history = prompt.messages[self._added :]
        self._latest = transcript.latest_turn()
        self._first = next((at for at, m in enumerate(history) if _is_question(m)), None)

    def apply(self, cut: Cut) -> Prompt:
        prompt, added = self._prompt, self._added
        messages, natives = prompt.messages[:added], {}
        expected = 0
        for at, message in self._kept(cut):
            native = prompt.natives.get(at + added)
            if message["role"] in _INSTRUCTS and at != expected:
                at = expected - 1  # The gap is marked after it.
            elif at != expected and message["role"] == "assistant":
                message, native = _after_a_gap(message), native and FOREIGN
            elif at != expected and expected > 0 and messages[-1]["role"] in ("user", "tool"):
                messages.append({"role": "assistant", "content": _LEFT_OUT})
            elif at != expected:
                message = _after_a_gap(message)
            if native:
                natives[len(messages)] = native
            messages.append(message)
            expected = at + 1
        tools = prompt.tools
        if self.hides_results(cut):
            tools = list(({tool.name: tool for tool in tools} | OWN_TOOLS).values())
        return replace(prompt, messages=messages, natives=natives, tools=tools)

    def hides_results(self, cut: Cut) -> bool:
        return any(m["role"] == "tool" for m in self._history[: max(cut.cleared, cut.shortened)])

    def describe(self, cut: Cut) -> dict[str, int]:
        """What the request lacks, for the trace."""
        kept = [(at, message) for at, message in self._kept(cut) if at not in cut.too_long]
        changed = [at for at, message in kept if message is not self._history[at]]
        cleared = sum(at < cut.cleared for at in changed)
        return {
            "messages_left_out": len(self._history) - len(kept),
            "results_cleared": cleared,
            "results_shortened": len(changed) - cleared,
        }

    def deepen(self, cut: Cut, most: int, spare: int) -> Cut:
        """A cut that leaves well under `most` tokens, as far as any can.

        The newest results get `spare` tokens even if the rest leaves them no room.
        """
        history, latest = self._history, self._latest
        instructions = self._prompt.messages[: self._added]
        instructions += [message for message in history if message["role"] in _INSTRUCTS]
        tools = [*self._prompt.tools, *OWN_TOOLS.values()]
        room = most - size_of(replace(self._prompt, messages=instructions, tools=tools))

        cut = self._give_up_doubts(self._give_up_too_long(cut, most), room)
        sizes = self._sizes(cut)
        total, cleared = sum(sizes.values()), cut.cleared
        for at in range(cleared, latest):
            if total <= room * _AFTER_A_CUT:
                break
            if at in sizes and history[at]["role"] == "tool":
                size, cleared = tokens_in(_cleared(history[at])), at + 1
                total, sizes[at] = total - sizes[at] + size, size
        cut = cut.model_copy(update={"cleared": cleared})

        old = sum(size for at, size in sizes.items() if at < latest and at != self._first)
        if old > room * _MOST_FOR_OLD_TURNS:
            cut = self._leave_out(cut, sizes, old - room * _AFTER_A_CUT, latest)
        if self._total(cut) <= room:
            return cut

        # What is new does not fit. Its results are shortened first, and all else goes if need be.
        last = max(at for at, m in enumerate(history) if m["role"] != "tool")
        for end in (0, latest, last):
            cut = self._leave_out(cut, sizes, float("inf"), end)
            shorter = self._shorten(cut, room * _AFTER_SHORTENING, spare)
            if self._total(shorter) <= room + spare:
                return shorter
        return self._shorten(cut.model_copy(update={"keeps_first": False}), room, spare)

    def _give_up_too_long(self, cut: Cut, most: int) -> Cut:
        """Or all that came before such a message would go with it. The latest always stays."""
        asked = [at for at, message in enumerate(self._history) if _is_question(message)]
        found = {at for at in asked[:-1] if tokens_in(self._history[at]) > most}
        return cut.model_copy(update={"too_long": sorted(found)})

    def _give_up_doubts(self, cut: Cut, room: float) -> Cut:
        """The oldest, where keeping them all would end the conversation for good."""
        history = self._history
        sizes = {
            turn.stop: tokens_in(history[turn[0]])
            + sum(tokens_in(_cleared(history[at])) for at in turn[1:])
            for turn in self._doubts(cut.doubts_from, self._latest)
        }
        if (total := sum(sizes.values())) <= room * _MOST_FOR_DOUBTS:
            return cut
        for end, size in sizes.items():
            cut, total = cut.model_copy(update={"doubts_from": end}), total - size
            if total <= room * _AFTER_A_CUT:
                break
        return cut

    def _doubts(self, start: int, end: int) -> Iterator[range]:
        """The positions of each turn between these two that has a notice of a doubt."""
        history = self._history
        starts = [at for at in range(start, end) if history[at]["role"] != "tool"]
        for first, after in pairwise([*starts, end]):
            if any(map(_notice_in, history[first + 1 : after])):
                yield range(first, after)

    def _sizes(self, cut: Cut) -> dict[int, int]:
        return {at: tokens_in(m) for at, m in self._kept(cut) if m["role"] not in _INSTRUCTS}

    def _total(self, cut: Cut) -> int:
        return sum(self._sizes(cut).values())

    def _leave_out(self, cut: Cut, sizes: dict[int, int], excess: float, end: int) -> Cut:
        """Whole turns, and whole exchanges unless the last one before `end` is reached."""
        history, start = self._history, cut.left_out
        asked = max((at for at in range(end + 1) if _is_question(history[at])), default=0)
        while start < end:
            message = history[start]
            if excess <= 0 and (_is_question(message) or (start > asked and _is_turn(message))):
                break
            excess -= sizes.get(start, 0) * (start != self._first)
            start += 1
        return cut.model_copy(update={"left_out": start, "cleared": max(cut.cleared, start)})

    def _shorten(self, cut: Cut, room: float, spare: int) -> Cut:
        """Each result that is left keeps the same number of characters: the most that fit."""
        results = [m for m in self._history[cut.cleared :] if m["role"] == "tool"]
        if not results:
            return cut
        fits, too_many = 0, max(len(text_of(message.get("content"))) for message in results) + 1
        shorter = cut.model_copy(update={"shortened": len(self._history), "result_chars": 0})
        room = max(room, self._total(shorter) + spare)
        while too_many - fits > max(fits // 16, 1):
            chars = (fits + too_many) // 2
            if self._total(shorter.model_copy(update={"result_chars": chars})) <= room:
                fits = chars
            else:
                too_many = chars
        return shorter.model_copy(update={"result_chars": fits})

    def _kept(self, cut: Cut) -> Iterator[tuple[int, Message]]:
        history = self._history
        for at in (*self._spared(cut), *range(cut.left_out, len(history))):
            message = history[at]
            if message["role"] == "tool" and at < cut.cleared:
                message = _cleared(message)
            elif message["role"] == "tool" and at < cut.shortened:
                message = _shortened(message, cut.result_chars)
            elif at in cut.too_long:
                message = {**message, "content": _TOO_LONG}
            yield at, message

    def _spared(self, cut: Cut) -> list[int]:
        """Among the old messages: instructions, the first question, and the turns with a doubt.

        Where the cut is in the middle of an exchange, its question stays too.
        """
        history, question = self._history, None
        spared = set[int]().union(*self._doubts(cut.doubts_from, cut.left_out))
        for at, message in enumerate(history[: cut.left_out]):
            if _is_question(message):
                question = at
            if message["role"] in _INSTRUCTS or (at == self._first and cut.keeps_first):
                spared.add(at)
        if question is not None and not _is_question(history[cut.left_out]):
            spared.add(question)
        return sorted(spared)


def _is_turn(message: Message) -> bool:
    return bool(message["role"] == "assistant")


def _is_question(message: Message) -> bool:
    return message["role"] == "user" and not text_of(message.get("content")).startswith(CORRECTION)


def _after_a_gap(message: Message) -> Message:
    content = message.get("content")
    if isinstance(content, list):
        return {**message, "content": [*parts_of(_LEFT_OUT), *content]}
    return {**message, "content": f"{_LEFT_OUT}\n\n{content}" if content else _LEFT_OUT}


def _notice_in(result: Message) -> str:
    """Its end, if that says that the call's outcome is unknown."""
    end = text_of(result.get("content"))[-_NOTICE_CHARS:]
    return end if "may " in end and _DOUBT.search(end) else ""


def _cleared(result: Message) -> Message:
    return _shortened(result, 0)


def _shortened(result: Message, chars: int) -> Message:
    content, notice = result.get("content"), _notice_in(result)
    text = text_of(content)
    if len(text) <= chars + len(notice) + _SHORT_RESULT_CHARS:
        if chars or isinstance(content, str):
            return result
        notice = text  # Only its images go.
    how = f'{READ_RESULT} with tool_call_id "{call_key(result["tool_call_id"])}"'
    line = (
        f"{text[:chars]}\n[Shortened to save room. To read on, call {how} and offset {chars}.]"
        if chars
        else f"[Cleared to save room. To read it again, call {how}.]"
    )
    if chars and any(part.get("type") == "image_url" for part in parts_of(content)):
        line += "\n[To see its images, call it with no offset.]"
    return {**result, "content": f"{line}\n{notice}" if notice else line}
