"""How a trace becomes a timeline, and how the terminal draws it."""

from io import StringIO

from rich.console import Console

from tests.quick.cli.records import at, attempt, call, events, run
from toolrelay.cli.render.timeline import print_trace
from toolrelay.records.timeline import build_timeline

OF_CALL = {"call_id": "r.c"}
RETRIED = call(
    attempts=[attempt(10, 11, 12, "failed", error_type="Busy"), attempt(14, 15, 16, "succeeded")],
    created_at=at(4),
    ended_at=at(16),
)
TRACE = [
    (0, "model.requested", {"iteration": 1}),
    (1, "model.retrying", {"delay": 2, "error_type": "busy", "message": "Later."}),
    (4, "model.responded", {"calls": 1}),
    (5, "call.awaiting_approval", OF_CALL),
    (10, "call.decided", {**OF_CALL, "approved": True, "by": "shop", "person": "Ada"}),
    (16, "model.requested", {"iteration": 2}),
    (20, "model.responded", {"calls": 0}),
]
DONE = run(RETRIED, status="completed", ended_at=at(20))


def spans(timeline):
    return [
        [(s.phase.name, (s.start - at(0)).seconds, (s.end - at(0)).seconds) for s in row.spans]
        for row in timeline.rows
    ]


def test_the_spans_cover_each_turn_and_each_call_without_a_gap():
    assert spans(build_timeline(DONE, events(*TRACE), at(99))) == [
        [("MODEL", 0, 1), ("MODEL_BACKOFF", 1, 3), ("MODEL", 3, 4)],
        [
            ("QUEUED", 4, 5),
            ("APPROVAL", 5, 10),
            ("QUEUED", 10, 11),
            ("ATTEMPT", 11, 12),
            ("HELD", 12, 14),
            ("QUEUED", 14, 15),
            ("ATTEMPT", 15, 16),
        ],
        [("MODEL", 16, 20)],
    ]


def test_the_events_of_a_later_release_change_no_span():
    later = [(2, "model.switched", {}), (7, "call.reminded", OF_CALL), (8, "run.forked", {})]
    mixed = events(*sorted([*TRACE, *later], key=lambda step: step[0]))
    expected = spans(build_timeline(DONE, events(*TRACE), at(99)))
    assert spans(build_timeline(DONE, mixed, at(99))) == expected


def test_a_status_and_a_wait_of_a_later_release_are_drawn_as_a_wait_until_now():
    waiting = call(status="awaiting_input", waiting_for="completion")
    timeline = build_timeline(run(waiting), [], at(9))
    assert spans(timeline) == [[("WAITING", 0, 9), ("STATUS", 9, 9)]]
    assert timeline.end == at(9)


def test_a_call_that_was_asked_about_twice_has_two_waits_for_a_person():
    trace = events(
        (1, "call.awaiting_approval", OF_CALL),
        (3, "call.decided", OF_CALL),
        (4, "call.awaiting_approval", OF_CALL),
    )
    assert spans(build_timeline(run(call(status="awaiting_approval")), trace, at(9))) == [
        [("QUEUED", 0, 1), ("APPROVAL", 1, 3), ("QUEUED", 3, 4), ("APPROVAL", 4, 9)]
    ]


def test_an_operators_retry_comes_last_and_lengthens_the_timeline():
    retry = call(id="r.d", retry_of="r.c", created_at=at(30), ended_at=at(31))
    both = run(RETRIED, retry, ended_at=at(20))
    timeline = build_timeline(both, events(*TRACE), at(99))
    assert [row.call and row.call.id for row in timeline.rows] == [None, "r.c", None, "r.d"]
    assert timeline.end == at(31)


def test_the_terminal_draws_work_waits_and_who_approved():
    console = Console(file=StringIO(), width=70)
    print_trace(console, DONE, events(*TRACE))
    assert [text.rstrip() for text in console.file.getvalue().splitlines()[2:]] == [
        "                     queued     took  worker      0             20.0 s",
        "◆ model → 1 call               4.0 s              ━──━",
        "    asked again after busy: Later.",
        "  ✓ t                 2.0 s    2.0 s  2 attempts      ─┄┄┄┄┄─━───━",
        "    approved by Ada (through shop)",
        "    ✗ 1. failed       1.0 s    1.0 s  w                     ─━",
        "    Busy",
        "    ✓ 2. succeeded    1.0 s    1.0 s  w                         ─━",
        "◆ model → answer               4.0 s                              ━━━━",
    ]
