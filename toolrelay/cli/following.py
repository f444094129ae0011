"""Following a run as it happens. Everything but the answer goes to stderr."""

import sys
from contextlib import closing

from rich.console import Console
from rich.live import Live
from rich.text import Text

from ..client import Client
from ..display import inert
from ..records import Call, CallStatus, Event, EventType, Run, needs_person
from .approving import ask
from .render.approvals import decision_commands, print_prompt
from .render.board import Board, ended_lines
from .render.text import (
    badge,
    block,
    line,
    make_console,
    print_hint,
    print_line,
    print_whole,
    retry_cause,
)
from .render.timeline import summary

_ASKING = (EventType.CALL_AWAITING_APPROVAL, EventType.CALL_AWAITING_INPUT)


def follow(client: Client, run: Run) -> Run:
    """Show the run until it ends, or needs a person and there is none here."""
    console = make_console(stderr=True)
    board = Board()
    live = _live(board, console)
    open_calls: dict[str, Call] = {}
    try:
        with closing(client.events(run.id)) as events:
            for event in events:
                if event.type == EventType.RUN_FINISHED:
                    break
                if console.is_interactive:
                    live.start()
                call = _call_of(client, event, open_calls)
                board.apply(event, call)
                _print_event(console, board, event, call)
                if call and (asked := _waiting_for_a_person(client, event, call)):
                    live.stop()
                    # A new one, since the old would erase as many lines as it last drew.
                    live = _live(board, console)
                    at_terminal = sys.stdin.isatty() and sys.stderr.isatty()
                    decided = at_terminal and ask(console, client, asked)
                    if not (decided or call.background):  # The answer does not wait for those.
                        break
    finally:
        live.stop()
    return client.get_run(run.id)


def _live(board: Board, console: Console) -> Live:
    return Live(board, console=console, transient=True, refresh_per_second=10)


def _call_of(client: Client, event: Event, open_calls: dict[str, Call]) -> Call | None:
    """Events hold no arguments or results, so the call is read when there is something new.

    Reading the run in its place would fetch every earlier result again on each turn.
    """
    if not (call_id := event.details.get("call_id")):
        return None
    call = open_calls.get(call_id)
    has_changed = event.type in (*_ASKING, EventType.CALL_FINISHED)
    if call is None or (has_changed and not call.ended):
        call = open_calls[call_id] = client.get_call(call_id)
    if event.type == EventType.CALL_FINISHED:
        del open_calls[call_id]
    return call


def _waiting_for_a_person(client: Client, event: Event, call: Call) -> Call | None:
    """The call itself, or one of its sub-agent's. An old event's may have been decided since."""
    if event.type == EventType.CALL_CHILD_AWAITING:
        call = client.get_call(event.details["awaiting_call_id"])
    elif event.type not in _ASKING:
        return None
    return call if needs_person(call) else None


def _print_event(console: Console, board: Board, event: Event, call: Call | None) -> None:
    """Print what stays on the screen above the board."""
    if event.type == EventType.MODEL_RETRYING:
        print_line(console, line(f"! asking the model again after {retry_cause(event)}", "yellow"))
    elif event.type == EventType.MODEL_WAITING:
        print_line(console, line(f"! waiting for the model: {retry_cause(event)}", "yellow"))
    elif event.type == EventType.MODEL_RESPONDED and event.details.get("calls"):
        if said := board.text.strip():
            print_whole(console, block(said, "dim"))
    elif event.type == EventType.RUN_REPLIED:
        print_whole(console, block(event.details["text"].strip()))
    elif event.type == EventType.CALL_FINISHED and call:
        for text in ended_lines(call):
            print_line(console, text)


def _print_answer(text: str) -> None:
    if sys.stdout.isatty():
        print_whole(make_console(), block(f"\n{text.rstrip()}"))
    else:
        print(inert(text).removesuffix("\n"), flush=True)


def print_result(call: Call) -> None:
    """What a model would be told of a call that has ended. Only a success goes to stdout."""
    if call.status == CallStatus.SUCCEEDED:
        _print_answer(call.content or "")
    else:
        print_whole(make_console(stderr=True), block(call.content or call.status, "red"))
        if call.error and call.error.type == "missing_conversation":
            print_hint("Add --conversation, with any name.")
        elif call.traceback:
            print_hint(f"For its traceback: toolrelay calls {call.id}")


def _status_of_its_call(run: Run) -> Text | None:
    """A run that only makes one call completes, whatever came of that call."""
    own = [call for call in run.calls if not call.retry_of]
    if run.stop_reason == "tool_calls_done" and len(own) == 1:
        return badge(own[0].status, in_doubt=own[0].in_doubt)
    return None


def print_outcome(run: Run, *, with_answer: bool) -> None:
    console = make_console(stderr=True)
    for call in run.awaiting:
        print_prompt(console, call)
        print_hint(decision_commands(call))
    if with_answer and run.output:
        _print_answer(run.output)
    console.print()
    if run.error:
        console.print(block(run.error.message, "red"), soft_wrap=not console.is_terminal)
    outcome = summary(run, _status_of_its_call(run))
    console.print(Text.assemble(outcome, (" · ", "dim"), line(run.id, "dim")), soft_wrap=True)
    for call in run.calls:
        if call.in_doubt:
            print_hint(f"{call.tool} may have had its effect:\ntoolrelay calls {call.id}")
        elif run.ended and not call.ended:
            doing = "goes on" if call.background else "is being stopped"
            print_hint(f"{call.tool} {doing}:\ntoolrelay calls {call.id}")
