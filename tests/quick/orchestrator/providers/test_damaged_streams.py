"""One part of a valid stream is damaged. No call may be lost, doubled or changed in silence."""

import copy
import json
from collections import Counter

import pytest
from hypothesis import HealthCheck, example, given, note, seed, settings
from hypothesis import strategies as st

from tests.quick.orchestrator.providers.wire import config, question
from toolrelay.orchestrator.providers import ModelError
from toolrelay.orchestrator.providers.apis import APIS
from toolrelay.orchestrator.providers.failures import Refused
from toolrelay.orchestrator.providers.request import build_request
from toolrelay.testing import ToolCall, scripted_anthropic, scripted_chat, scripted_responses
from toolrelay.testing.scripted_replies import as_message

SERVERS = {"chat": scripted_chat, "responses": scripted_responses, "anthropic": scripted_anthropic}
TOOLS = ("find", "wipe")
PROMPT = question(stream=True)
REMOVED = object()

# These arguments are sent in two pieces. Nothing would show the loss of a lone piece.
CALLS = st.lists(
    st.tuples(st.sampled_from(TOOLS), st.sampled_from(['{"n": 1}', '{"n": "é"}'])),
    min_size=1,
    max_size=3,
)
ODD_VALUES = st.sampled_from([REMOVED, None, "", {}, [], 7, 0, "other"])


def valid_stream(api, calls):
    message = as_message([ToolCall(*call, id=f"call_{n}") for n, call in enumerate(calls)])
    body = build_request(PROMPT, config(api)).body
    chunks = SERVERS[api].respond(message | {"content": "One moment."}, body, (9, 9)).chunks
    return [json.loads(c.partition(b"data: ")[2]) if isinstance(c, bytes) else c for c in chunks]


def places(value):
    """Each container, with each of its keys or indexes."""
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from places(value[key])


def damages(events):
    """Every way to damage one part of these events, with a description."""
    for at, event in enumerate(events):
        before, rest = events[:at], events[at + 1 :]
        yield f"event {at} is lost", [*before, *rest]
        yield f"event {at} is repeated", [*before, event, event, *rest]
        yield f"event {at} is late", [*before, *rest[:1], event, *rest[1:]]
        yield f"it stops before event {at}", before


def with_odd_value(events, at, place, value):
    event = copy.deepcopy(events[at])
    if found := list(places(event)):
        container, key = found[place % len(found)]
        if value is REMOVED:
            del container[key]
        else:
            container[key] = value
    note(f"{events[at]} became {event}")
    return [*events[:at], event, *events[at + 1 :]]


def read_stream(api, events):
    """The reply, or None if it is refused whole."""
    joiner = APIS[api].joiner()
    try:
        for event in events:
            if event == "[DONE]":
                joiner.finished = True
            else:
                joiner.add(json.loads(json.dumps(event)))  # A joiner may change what it takes.
            if joiner.finished:
                break
        return APIS[api].read_reply(joiner.whole(), PROMPT, build_request(PROMPT, config(api)))
    except (ModelError, Refused):
        return None


def fault(api, calls, events):
    reply = read_stream(api, events)
    if reply is None or reply.cut_off:
        return None
    asked = Counter((name, json.loads(arguments)["n"]) for name, arguments in calls)
    sound = [call for call in reply.calls if call.name in TOOLS and not call.problem]
    run = Counter((call.name, json.loads(call.arguments).get("n")) for call in sound)
    if not run <= asked:
        return "A call would run that the model did not ask for."
    if run != asked and len(sound) == len(reply.calls):
        return "A call is lost, and the model is not told."
    return (
        "The damage spread beyond a call and its neighbour."
        if len(sound) < len(calls) - 2
        else None
    )


def seeded(examples):
    chosen = settings(
        max_examples=examples, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    return lambda test: seed(28)(chosen(test))


@pytest.mark.parametrize("api", SERVERS)
@seeded(15)
@given(calls=CALLS)
@example(calls=[("find", '{"n": 1}')] * 2)
def test_an_event_is_lost_repeated_or_late(api, calls):
    events = valid_stream(api, calls)
    assert [(call.name, call.arguments) for call in read_stream(api, events).calls] == calls
    for damage, damaged in damages(events):
        assert fault(api, calls, damaged) is None, damage


@pytest.mark.parametrize("api", SERVERS)
@seeded(400)
@given(calls=CALLS, data=st.data(), place=st.integers(0, 99), value=ODD_VALUES)
def test_a_field_is_missing_blank_or_wrong(api, calls, data, place, value):
    events = valid_stream(api, calls)
    at = data.draw(st.sampled_from(range(len(events))))
    assert fault(api, calls, with_odd_value(events, at, place, value)) is None
