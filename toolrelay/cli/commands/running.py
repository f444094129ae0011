"""The commands that start a run and follow it."""

import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...errors import ToolrelayError
from ..connecting import connect
from .options import AsJSON, Secrets, read_secrets, read_values, seconds, split_commas

if TYPE_CHECKING:
    from ...client import Client
    from ...records import Run

_EXIT_CODES = {"completed": 0, "incomplete": 3, "cancelled": 5}
_NEEDS_A_PERSON = 4
_INTERRUPTED = 130

Tools = Annotated[
    list[str] | None,
    typer.Option("--tools", "-t", metavar="A,B", help="Names or patterns. For a new run, all."),
]
Model = Annotated[
    str | None,
    typer.Option("--model", "-m", metavar="NAME", help="For a new run, the orchestrator's."),
]
Instructions = Annotated[
    str | None, typer.Option("--instructions", "-i", metavar="TEXT", help="The system prompt.")
]
Params = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY:=JSON", help="For the model, such as temperature:=0. Repeats."),
]
Context = Annotated[
    list[str] | None,
    typer.Option(
        "--context", "-c", metavar="KEY=TEXT", help="For tools, unseen by the model. Repeats."
    ),
]
Conversation = Annotated[
    str | None, typer.Option(metavar="ID", help="The conversation that the run belongs to.")
]
Customer = Annotated[str | None, typer.Option(metavar="ID", help="Whom the run is for.")]
Files = Annotated[
    list[str] | None,
    typer.Option("--file", "-f", metavar="PATH", help="A file to upload, or an id. Repeats."),
]


def run(
    question: Annotated[
        str | None,
        typer.Argument(metavar="QUESTION", help="What to ask; - reads standard input."),
    ] = None,
    tools: Tools = None,
    context: Context = None,
    model: Model = None,
    instructions: Instructions = None,
    param: Params = None,
    conversation: Conversation = None,
    customer: Customer = None,
    low: Annotated[bool, typer.Option("--low", help="Give it low priority.")] = False,
    secret: Secrets = None,
    files: Files = None,
    earlier: Annotated[
        str | None,
        typer.Option(
            "--continue", metavar="RUN", help="Go on from an ended run, with its options."
        ),
    ] = None,
    attach: Annotated[
        str | None, typer.Option(metavar="RUN", help="Follow this run, and start none.")
    ] = None,
    max_iterations: Annotated[
        int | None, typer.Option(metavar="N", help="Limit the model turns with calls.")
    ] = None,
    max_tool_calls: Annotated[
        int | None, typer.Option(metavar="N", help="Limit the calls.")
    ] = None,
    max_total_tokens: Annotated[
        int | None, typer.Option(metavar="N", help="Limit the tokens.")
    ] = None,
    timeout: Annotated[
        float | None,
        typer.Option(parser=seconds, metavar="TIME", help="Limit the run to 90s, 5m..."),
    ] = None,
    output_schema: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A JSON Schema that the answer must fit.")
    ] = None,
    no_stream: Annotated[
        bool, typer.Option("--no-stream", help="Get each reply from the model whole.")
    ] = False,
    as_json: AsJSON = False,
) -> None:
    """Ask a question, and watch the calls and the answer come in.

    Exits 0 if the run completed, 1 if it failed, 3 if a limit stopped it, 4 if it needs a
    person and there is no terminal to ask at, and 5 if it was cancelled. Ctrl-C cancels it,
    unless you only attached to it. Without a terminal it prints the commands with which to decide,
    and the run goes on waiting.
    """
    if (question is None) == (attach is None):
        raise typer.BadParameter("give either a question or --attach RUN.")
    request = (tools, context, model, instructions, param, conversation, customer, files, earlier)
    limits = (low, secret, max_iterations, max_tool_calls, max_total_tokens, timeout, output_schema)
    if attach is not None and any((*request, *limits)):
        raise typer.BadParameter("options for a new run have no effect with --attach.")
    context_values, params = read_values(context, "--context"), read_values(param, "--param")

    schema = None if output_schema is None else _read_schema(output_schema)

    with connect() as client:
        if question is None:
            run = client.get_run(attach or "")
        else:
            run = client.start(
                _read_question(question),
                previous_run_id=earlier,
                tools=split_commas(tools) or (None if earlier else ["*"]),
                context=context_values or None,
                model=model,
                instructions=instructions,
                model_params=params or None,
                conversation_id=conversation,
                customer=customer,
                priority="low" if low else None,
                secrets=read_secrets(secret),
                files=_uploaded(client, files or [], customer, earlier) or None,
                max_iterations=max_iterations,
                max_tool_calls=max_tool_calls,
                max_total_tokens=max_total_tokens,
                run_timeout=timeout,
                stream=not no_stream,
                output_schema=schema,
            )
        _, code = _follow(client, run, own=attach is None, as_json=as_json)
    raise typer.Exit(code)


def call(
    tool: Annotated[str, typer.Argument(metavar="TOOL", help="A tool's name.")],
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="ARGUMENT", help="key=text, key:=JSON or a JSON object."),
    ] = None,
    context: Context = None,
    conversation: Conversation = None,
    customer: Customer = None,
    secret: Secrets = None,
    files: Annotated[
        list[str] | None,
        typer.Option(
            "--file", "-f", metavar="KEY=PATH", help="Upload a file as this argument. Repeats."
        ),
    ] = None,
    as_json: AsJSON = False,
) -> None:
    """Call one tool without a model, and print its result.

    A tool that has a session needs --conversation, which can be any name. Exits 0 if the call
    succeeded or goes on in the background, 1 if it did not succeed, and 4 if it needs a person and
    there is no terminal to ask at. Ctrl-C cancels it.
    """
    values, context_values = read_values(arguments, "ARGUMENT"), read_values(context, "--context")
    paths = read_values(files, "--file")

    from ..following import print_result

    with connect() as client:
        ids = _uploaded(client, [str(path) for path in paths.values()], customer, None)
        values.update(zip(paths, ids, strict=True))
        function = {"name": tool, "arguments": json.dumps(values)}
        run = client.call_tools(
            [{"id": f"call_{os.urandom(4).hex()}", "type": "function", "function": function}],
            tools=[tool],
            context=context_values or None,
            conversation_id=conversation,
            customer=customer,
            secrets=read_secrets(secret),
            files=ids or None,
            max_wait=0,
        )
        run, code = _follow(client, run, own=True, as_json=as_json)
    for ended in (each for each in run.calls if each.ended):
        if not as_json:
            print_result(ended)
        code = code or int(ended.status != "succeeded")
    raise typer.Exit(code)


def send(
    run_id: Annotated[str, typer.Argument(metavar="RUN", help="A run's id.")],
    message: Annotated[
        str, typer.Argument(metavar="MESSAGE", help="What to say; - reads standard input.")
    ],
    files: Files = None,
    secret: Secrets = None,
    as_json: AsJSON = False,
) -> None:
    """Send a message to a run, and print the model's reply.

    A run that is under way answers at once, while its calls go on. One that has ended is continued.
    Exits 0 after a reply, and otherwise as `run` does. Ctrl-C cancels nothing.
    """
    from ..following import print_outcome
    from ..render.text import print_hint, print_json

    with connect() as client:
        run = client.send_message(
            run_id,
            _read_question(message),
            files=_uploaded(client, files or [], None, run_id) or None,
            secrets=read_secrets(secret),
        )
    if as_json:
        print_json(run)
    # Otherwise its output is the reply to an earlier message.
    print_outcome(run, with_answer=not as_json and (run.replied or run.stop_reason is not None))
    if run.ended:
        raise typer.Exit(_EXIT_CODES.get(run.status, 1))
    print_hint(f"The run goes on. To follow it: toolrelay run --attach {run.id}")
    raise typer.Exit(0 if run.replied else _NEEDS_A_PERSON)


def fork(
    run_id: Annotated[str, typer.Argument(metavar="RUN", help="A run's id.")],
    iteration: Annotated[
        int, typer.Argument(metavar="TURN", min=1, help="The turn to ask for again, from 1.")
    ],
    tools: Tools = None,
    model: Model = None,
    instructions: Instructions = None,
    param: Params = None,
    secret: Secrets = None,
    as_json: AsJSON = False,
) -> None:
    """Ask again from one of a run's turns, as a new run.

    The earlier turns and their results are kept, and so is every option that you do not give. A
    call that succeeded in the first run gets that result, unless its tool is idempotent. Exits as
    `run` does.
    """
    params = read_values(param, "--param")

    from ..render.text import print_hint

    with connect() as client:
        run = client.fork(
            run_id,
            iteration,
            model=model,
            instructions=instructions,
            tools=split_commas(tools) or None,
            model_params=params or None,
            secrets=read_secrets(secret),
            max_wait=0,
        )
        print_hint("If the model calls a tool again, it runs again, unless it has dedupe.")
        _, code = _follow(client, run, own=True, as_json=as_json)
    raise typer.Exit(code)


def _uploaded(
    client: "Client", files: list[str], customer: str | None, earlier: str | None
) -> list[str]:
    from ...store.names import path_of

    if files and earlier and customer is None:
        customer = client.get_run(earlier).customer
    return [f if path_of(f) else client.upload_file(f, customer=customer).id for f in files]


def _follow(client: "Client", run: "Run", *, own: bool, as_json: bool) -> "tuple[Run, int]":
    """Gives the exit code too. Ctrl-C cancels the run only if it is this command's `own`."""
    from ...client import APIError, Client
    from ..following import follow, print_outcome
    from ..render.text import print_hint, print_json

    again = f"To follow it again: toolrelay run --attach {run.id}"
    try:
        # Once a run is under way, an orchestrator's restart is worth waiting out.
        with Client() as retrying_client:
            run = follow(retrying_client, run)
        code = _EXIT_CODES.get(run.status, 1) if run.ended else _NEEDS_A_PERSON
    except APIError:
        print_hint(f"The run goes on. {again}")
        raise
    except KeyboardInterrupt:
        if not own:
            print_hint(f"\nThe run goes on. {again}")
            raise
        print_hint(f"\nCancelling {run.id}")
        run, code = client.cancel_run(run.id), _INTERRUPTED

    if as_json:
        print_json(run)
    print_outcome(run, with_answer=not as_json)
    if any(call.files for call in run.calls):
        print_hint(f"To save its files: toolrelay download {run.id}")
    if code == _NEEDS_A_PERSON:
        print_hint(again)
    return run, code


def _read_schema(path: Path) -> dict[str, Any]:
    from ...config.textfiles import read_text

    try:
        schema = json.loads(read_text(path, str(path)))
    except json.JSONDecodeError as error:
        raise ToolrelayError(f"{path}, line {error.lineno}: not JSON ({error.msg}).") from None
    if not isinstance(schema, dict):
        raise ToolrelayError(f'{path} must hold a JSON Schema, such as {{"type": "object"}}.')
    return schema


def _read_question(question: str) -> str:
    text = sys.stdin.buffer.read().decode(errors="replace") if question == "-" else question
    if not text.strip():
        raise typer.BadParameter("the question is empty.")
    return text
