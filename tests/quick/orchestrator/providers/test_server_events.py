import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolrelay.orchestrator.providers.failures import MAX_REPLY_BYTES, ModelError
from toolrelay.orchestrator.providers.server_events import EventSplitter

LINES = ["", "", "data: {}", "data:é", "data", "data:  a: b", "event: error", ": hello", "id: 1"]


def split(*pieces):
    splitter = EventSplitter()
    return [event for piece in pieces for event in splitter.feed(piece) if any(event)]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(LINES)), st.sampled_from(["\n", "\r\n", "\r"]), st.integers(1, 40))
def test_events_are_those_that_httpx_finds_however_the_stream_is_cut(lines, end, size):
    stream = end.join([*lines, "", ""]).encode()
    response = httpx2.Response(
        200,
        headers={"content-type": "text/event-stream"},
        content=stream,
        request=httpx2.Request("GET", "http://127.0.0.1"),
    )
    found = [
        (event.event.replace("message", "").encode(), event.data.strip().encode())
        for event in httpx2.EventSource(response)
    ]
    pieces = [stream[start : start + size] for start in range(0, len(stream), size)]
    assert split(*pieces) == list(filter(any, found))


def test_a_byte_order_mark_does_not_hide_the_first_event():
    assert split(b"\xef\xbb", b"\xbfdata: 1\n\n") == [(b"", b"1")]


@pytest.mark.parametrize("piece", [b"x" * 2**20, b"data: " + b"x" * 2**20 + b"\n"], ids=len)
def test_an_event_that_never_ends_is_refused(piece):
    with pytest.raises(ModelError, match="over 8 MiB"):
        split(*[piece] * (MAX_REPLY_BYTES // 2**20 + 1))
