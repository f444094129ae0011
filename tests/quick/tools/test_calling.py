import asyncio
import itertools
import math
import threading
import time
import tracemalloc
from datetime import date

import pytest

from toolrelay import Approval, Retry, ToolContext, ToolError, tool
from toolrelay.testing import call_tool
from toolrelay.tools.execution import steps


def returning(value, **options):
    return tool(lambda: value, name="give", description="Give.", **options)


def raising(error):
    @tool
    def fail():
        """Fail."""
        raise error

    return fail


@pytest.mark.parametrize(
    ("value", "content", "result"),
    [
        ("é", "é", "é"),
        (None, "null", None),
        ({"on": date(2030, 1, 2)}, '{"on":"2030-01-02"}', {"on": "2030-01-02"}),
        ([math.nan], '["NaN"]', ["NaN"]),
    ],
)
def test_a_string_goes_as_it_is_and_anything_else_as_json(value, content, result):
    call = call_tool(returning(value))
    assert (call.status, call.content, call.result) == ("succeeded", content, result)


def test_the_model_gets_a_marked_cut_of_the_rendering_and_the_call_keeps_the_whole():
    call = call_tool(returning(["abc", "def"], render=lambda r: "+".join(r), max_result_chars=4))
    assert call.content == "abc+\n[Cut: the first 4 of 7 characters.]"
    assert call.result == ["abc", "def"]


def test_the_rendering_stands_for_a_result_that_is_not_json():
    call = call_tool(returning(object(), render=lambda row: "A row."))
    assert (call.status, call.content, call.result) == ("succeeded", "A row.", "A row.")


def test_render_finds_an_iterator_unread():
    assert call_tool(returning(iter("ab"), render="+".join)).content == "a+b"


@pytest.mark.parametrize(
    ("subject", "error_type"),
    [
        (returning(object()), "result_not_serializable"),
        (returning(1 / number for number in (1, 0)), "result_not_serializable"),
        (returning({"rows": itertools.count()}), "result_too_large"),
        (returning({"rows": range(10**12)}), "result_too_large"),
        (returning("é" * 600_000), "result_too_large"),
        (returning([[["x"] * 2000] * 2000] * 2000), "result_too_large"),
        (returning(1, render=lambda result: result), "render_failed"),
        (returning(object(), render=lambda result: result), "render_failed"),
        (returning(object(), render=lambda result: "é" * 600_000), "result_too_large"),
    ],
)
def test_an_unusable_result_fails_and_the_model_learns_that_the_tool_ran(subject, error_type):
    call = call_tool(subject)
    assert (call.status, call.error.type, call.result) == ("failed", error_type, None)
    assert "The tool ran" in call.content


def test_a_huge_result_is_refused_without_being_serialised():
    subject = returning({"data": "x" * 100_000_000})
    call_tool(returning(None))
    tracemalloc.start()
    try:
        call = call_tool(subject)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert call.error.type == "result_too_large"
    assert peak < 10_000_000


def test_the_text_of_a_tool_error_reaches_the_model():
    call = call_tool(raising(ToolError("It has shipped.")))
    assert (call.status, call.content, call.traceback) == ("tool_error", "It has shipped.", None)


@pytest.mark.parametrize(
    "kind", [ValueError, SystemExit, KeyboardInterrupt, StopIteration, asyncio.CancelledError]
)
def test_the_text_of_any_other_exception_goes_only_to_operators(kind):
    call = call_tool(raising(kind("inner detail")))
    assert (call.status, call.error.type, call.in_doubt) == ("failed", kind.__name__, False)
    assert "inner detail" not in call.content
    assert "inner detail" in call.error.message
    assert "in fail" in call.traceback


def test_an_exception_that_cannot_be_printed_still_ends_the_call():
    class Broken(Exception):
        def __str__(self):
            raise RuntimeError

    assert call_tool(raising(Broken())).error.message == "Broken"


def test_retry_is_a_harmless_failure_with_its_delay():
    outcome = steps.from_exception(returning(1), Retry(after=7), context={})
    assert (outcome.status, outcome.harmless, outcome.retry_after) == ("failed", True, 7)
    assert not steps.from_exception(returning(1), OSError(), context={}).harmless
    with pytest.raises(TypeError, match="after="):
        Retry(7)


def test_errors_are_bounded_encodable_and_free_of_context_values():
    context = {"auth": {"tokens": ["s3cret/tok en"]}, "customer": "C-1", "account": 987654}
    error = RuntimeError("C-1 C-12 987654 ?t=s3cret/tok%20en \ud800" + "s3cret/tok en" * 10_000)
    error.__cause__ = KeyError("s3cret/tok en")
    call = call_tool(raising(error), context=context)
    assert call.error.message.startswith("[redacted] C-12 [redacted] ?t=[redacted] ?")
    assert "s3c" not in call.model_dump_json()
    assert len(call.error.message) <= 1000
    assert len(call.traceback) <= 16_000


def test_the_context_carries_values_state_and_progress():
    @tool
    async def work(ctx: ToolContext):
        """Work."""
        ctx.progress("x" * 1000, 7)
        return [ctx.values["user"], ctx.state, ctx.idempotency_key, ctx.cancelled, repr(ctx)]

    call = call_tool(work, context={"user": "annabel"}, state="db")
    assert call.result[:4] == ["annabel", "db", call.idempotency_key, False]
    assert "annabel" not in call.result[4]
    assert (len(call.progress.message), call.progress.fraction) == (500, 1)


@pytest.mark.parametrize("idempotent", [True, False])
def test_a_tool_that_times_out_is_told_to_stop_and_is_in_doubt_unless_idempotent(idempotent):
    release, started, contexts = threading.Event(), threading.Event(), []

    @tool(timeout=0.05, idempotent=idempotent)
    def hang(ctx: ToolContext):
        """Hang."""
        contexts.append(ctx)
        started.set()
        release.wait()

    call = call_tool(hang)
    release.set()
    assert (call.status, call.in_doubt) == ("timed_out", not idempotent)
    assert started.wait(60)
    assert contexts[0].cancelled


def test_call_tool_works_inside_a_running_event_loop():
    async def test():
        return call_tool(returning(1)).result

    assert asyncio.run(test()) == 1


def test_an_async_tool_that_blocks_past_its_timeout_times_out():
    @tool(timeout=0.01)
    async def block():
        """Block."""
        time.sleep(0.02)

    assert call_tool(block).status == "timed_out"


def test_every_call_has_the_same_event_loop_so_that_state_may_hold_connections():
    @tool
    async def note(ctx: ToolContext):
        """Note."""
        ctx.state.add(asyncio.get_running_loop())

    loops = set()
    call_tool(note, state=loops)
    call_tool(note, state=loops)
    assert [loop.is_running() for loop in loops] == [True]


def test_call_tool_reads_no_settings(monkeypatch):
    monkeypatch.setenv("TOOLRELAY_ENV_FILE", "missing.env")
    monkeypatch.setenv("TOOLRELAY_MAX_RESULT_BYTES", "1024")
    subject = returning("x" * 2000)
    assert call_tool(subject).status == "succeeded"
    assert call_tool(subject, max_result_bytes=1024).error.type == "result_too_large"


def refund_under(approval):
    @tool(approval=approval)
    def refund(cents: int, note: str = "", to: str = "card"):
        """Refund."""
        return cents

    return refund


def test_the_default_preview_shows_every_argument_however_long_one_is():
    short = call_tool(refund_under(True), '{"cents": "15"}', approve=False)
    assert (short.status, short.attempts) == ("awaiting_approval", [])
    assert short.preview == 'refund(cents=15, note="", to="card")'
    long = call_tool(refund_under(True), {"cents": 1, "note": "x" * 99_999, "to": "elsewhere"})
    assert long.preview.endswith('…, to="elsewhere")')


@pytest.mark.parametrize("dedupe", [False, True])
def test_a_hook_does_not_get_the_tools_idempotency_key_as_it_would_not_on_a_worker(dedupe):
    approval = Approval(preview=lambda _, ctx: ctx.idempotency_key)
    call = call_tool(returning(1, approval=approval, dedupe=dedupe))
    assert call.status == "succeeded"
    assert call.preview != call.idempotency_key


def test_approval_hooks_get_validated_arguments_and_the_context_and_may_be_async():
    async def preview(arguments, ctx):
        return f"{arguments['cents']} to {ctx.values['user']}"

    subject = refund_under(Approval(when=lambda a, ctx: a["cents"] > ctx.state, preview=preview))
    small, large = (
        call_tool(subject, {"cents": cents}, context={"user": "ann"}, state=10, approve=False)
        for cents in ("10", "11")
    )
    assert (small.status, small.preview) == ("succeeded", None)
    assert (large.status, large.preview) == ("awaiting_approval", "11 to ann")


@pytest.mark.parametrize(
    ("approval", "status"),
    [
        (Approval(preview=lambda a, ctx: raising(ToolError("No."))()), "tool_error"),
        (Approval(when=lambda a, ctx: raising(SystemExit())()), "failed"),
        (Approval(when=lambda a, ctx: raising(StopIteration())()), "failed"),
        (Approval(when=lambda a, ctx: None), "failed"),
        (Approval(preview=lambda a, ctx: None), "failed"),
    ],
)
def test_a_hook_that_raises_or_gives_no_answer_never_lets_the_tool_run(approval, status):
    call = call_tool(refund_under(approval), {"cents": 1})
    assert (call.status, call.attempts) == (status, [])
