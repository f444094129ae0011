"""The text of a stream, whatever the model's tries and however the events are batched."""

from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from toolrelay.orchestrator.http.chat.stream_text import StreamText, TextWithdrawn
from toolrelay.records import Event

TRY = st.lists(st.text("ab ", max_size=2), max_size=3)
TURN = st.lists(TRY, min_size=1, max_size=3)


def event(type, **details):
    return Event(id=1, type=type, at=0, **details)


def events_of(turns, restart):
    for number, tries in enumerate(turns, 1):
        for attempt, deltas in enumerate(tries):
            yield event(restart if attempt else "model.requested")
            yield from (event("model.delta", text=text) for text in deltas)
        yield event("model.responded", calls=int(number < len(turns)))


@given(
    turns=st.lists(TURN, min_size=1, max_size=3),
    restart=st.sampled_from(["model.retrying", "model.requested"]),
    batch=st.sampled_from([1, 2, 3, 1000]),
)
def test_a_stream_that_ends_well_holds_exactly_the_tries_that_counted(turns, restart, batch):
    kept = ["".join(tries[-1]) for tries in turns]
    events, stream_text, sent, finished = list(events_of(turns, restart)), StreamText(), "", False
    with suppress(TextWithdrawn):
        for start in range(0, len(events), batch):
            stream_text.take(events[start : start + batch])
            sent += stream_text.more()
        sent += stream_text.rest(kept[-1])
        finished = True
    if finished:
        assert sent == "\n\n".join(text for text in kept if text.strip())
    else:
        assert batch < len(events)
        assert any(len(tries) > 1 for tries in turns)
