"""What the terminal shows of large or unusual records."""

from io import StringIO

from rich.console import Console

from tests.quick.cli.records import call, events
from toolrelay.cli.render.approvals import decision_commands, print_approval_prompt
from toolrelay.cli.render.board import Board
from toolrelay.cli.render.details import print_call
from toolrelay.cli.render.listings import print_calls, stats_view
from toolrelay.records import CallPage, QueueInfo, ToolStats

MEGABYTE = "word " * 200_000


def printed(draw, *arguments):
    console = Console(file=StringIO(), width=80, height=24)
    draw(console, *arguments)
    return console.file.getvalue()


def test_a_large_result_is_printed_whole_and_unwrapped_below_the_other_fields():
    shown = printed(print_call, call(result=MEGABYTE + "\x1b[2J"))
    assert shown.endswith(f'\nresult\n"{MEGABYTE}\\u001b[2J"\n')


def test_large_arguments_are_shown_whole_before_an_approval():
    shown = printed(print_approval_prompt, call(arguments={"text": MEGABYTE}, preview="Send it"))
    assert shown.startswith("t needs approval (revision 0)\nSend it\n")
    assert MEGABYTE in shown


def test_the_board_keeps_a_long_answer_whole_and_draws_only_its_end():
    board = Board()
    for event in events(*((0, "model.delta", {"text": f"word{n} "}) for n in range(20_000))):
        board.apply(event, None)
    shown = printed(Console.print, board)
    assert len(board.text.split()) == 20_000
    assert shown.rstrip().endswith("word19999")
    assert shown.count("\n") < 24


def test_the_commands_that_decide_a_call_name_its_revision():
    assert decision_commands(call(revision=0)).count("r.c --revision 0") == 2


def test_stats_shows_a_queues_stuck_slots():
    idle = {"depth": 0, "running": 0, "demand": 0, "oldest_seconds": 0}
    queue = QueueInfo(name="q", workers=1, capacity=2, stuck=2, **idle)
    assert "2 slots stuck" in printed(Console.print, stats_view(300, [], [queue]))


def test_stats_with_no_call_in_its_window_says_where_to_find_earlier_ones():
    def shown(calls):
        tool = ToolStats(name="t", calls=calls)
        return printed(Console.print, stats_view(300, [tool], []))

    assert ["--window" in shown(calls) for calls in (0, 1)] == [True, False]


def test_a_list_of_calls_marks_those_that_did_not_run():
    calls = [call(), call(cached=True), call(duplicate_of="r.b")]
    ran, cached, repeated = printed(print_calls, CallPage(calls=calls)).splitlines()[1::2]
    assert ran.endswith(" ago")
    assert cached.endswith(" · from the cache")
    assert repeated.endswith(" · a repeat")
