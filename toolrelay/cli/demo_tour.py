"""`toolrelay demo`: the real system, asked a few questions."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.rule import Rule
from rich.table import Column, Table
from rich.text import Text

from ..client import Client
from ..config.envfile import read_env_file
from ..config.models import has_model_server
from ..config.settings import VARIABLES, load_settings
from ..demo import incidents
from ..demo.script import script
from ..demo.traffic import CONTEXT, trickle
from ..errors import ToolrelayError
from ..local.environment import isolated_environment
from ..local.fleet import Fleet
from ..local.ports import ReservedPort
from ..local.process import Process, describe_exit
from ..local.redis_server import RedisServer
from ..local.storage import storage_in
from ..records import CallStatus, RunStatus
from ..testing import ScriptedModel
from .render.next_steps import print_next_steps
from .render.text import block, duration, make_console
from .render.timeline import print_trace

_MODULES = ("toolrelay.demo.tools", "toolrelay.demo.carrier")
_WORKER_QUEUES = {"quick-worker": "default", "slow-worker": "slow"}
_USUAL_PORT = 8000
_TOUR = {
    "The calls of one turn run side by side": (
        "What's the weather in Paris and Tokyo, and what is 1299 * 0.85?"
    ),
    "One result feeds the next call": "Wake me in 45 minutes.",
    "A risky call waits for a person": "Cancel orders ORD-1001 and ORD-1002.",
    "Slow work has its own queue, and a dropped connection is retried": (
        "Build a report on spring sales, and track parcel PCL-2."
    ),
}


def run_demo(*, model: str | None, keep: bool, port: int | None) -> None:
    console = make_console()
    with ExitStack() as cleanup:
        began = time.monotonic()
        with console.status("Starting Redis, an orchestrator and two workers"):
            env = _real_model(model) if model else _scripted_model(cleanup)
            folder = Path(cleanup.enter_context(TemporaryDirectory(prefix="toolrelay-")))
            fleet = _start(cleanup, folder, env, _default_port(keep) if port is None else port)
        cleanup.enter_context(_restarting_workers(console, fleet))
        client = cleanup.enter_context(Client(fleet.orchestrators[0].url, api_key=""))
        took = duration(time.monotonic() - began)
        console.print(f"Redis, an orchestrator and two Celery workers started in {took}.")
        console.print(
            block(f"The model is {model}.")
            if model
            else "The model is scripted; all else is real. Use --model NAME for a real one.",
            style="dim",
        )
        for lesson, question in _TOUR.items():
            console.print()
            heading = Rule(Text(lesson, "bold cyan"), align="left", style="dim")
            console.print(heading, width=min(console.width, 120))
            _ask(console, client, question)
        if keep:
            (folder / "shop.db").unlink(missing_ok=True)  # ORD-1002 is pending again.
            with suppress(KeyboardInterrupt):
                if not model:
                    with console.status("Starting four more workers, two of them faulty"):
                        _stage_incidents(fleet, client)
                _stay(console, client, with_traffic=not model)
    console.print("\nEverything has stopped.", style="bold")
    if not keep:
        console.print("  toolrelay demo --keep     stay up, with the dashboard")
    console.print("  toolrelay dev tools.py    run tools of your own")


def _scripted_model(cleanup: ExitStack) -> dict[str, str]:
    model = cleanup.enter_context(ScriptedModel(script))
    return {"OPENAI_BASE_URL": model.url, "TOOLRELAY_MODEL": "scripted"}


def _real_model(name: str) -> dict[str, str]:
    """Of the user's settings, only those about the model: the demo has its own Redis."""
    settings = load_settings()
    if not has_model_server(settings):
        raise ToolrelayError(
            "--model needs OPENAI_API_KEY, ANTHROPIC_API_KEY, or OPENAI_BASE_URL for any "
            "compatible server. Set one in the environment or in .env."
        )
    about_the_model = ("OPENAI_", "ANTHROPIC_", "TOOLRELAY_MODEL", "TOOLRELAY_STRIP_FIELDS")
    given = {key: found.value for key, found in read_env_file(VARIABLES)[0].items()}
    given |= {key: value for key, value in os.environ.items() if value}
    kept = {key: value for key, value in given.items() if key.startswith(about_the_model)}
    return kept | {"TOOLRELAY_MODEL": name}


def _default_port(keep: bool) -> int:
    if keep:
        with suppress(ToolrelayError):
            ReservedPort(_USUAL_PORT).release()
            return _USUAL_PORT
    return 0


def _start(cleanup: ExitStack, folder: Path, model_env: dict[str, str], port: int) -> Fleet:
    redis = cleanup.enter_context(RedisServer(folder))
    env = {
        **isolated_environment(),
        **model_env,
        **storage_in(folder),
        "TOOLRELAY_DEMO_DB": str(folder / "shop.db"),
        "TOOLRELAY_RETENTION_SECONDS": "3600",  # The trickle may be left running for days.
    }
    fleet = cleanup.enter_context(Fleet(redis.url, folder, env))
    with fleet.starting():
        fleet.launch_orchestrator(port=port)
        for name in _WORKER_QUEUES:
            _launch_worker(fleet, name)
    return fleet


def _launch_worker(fleet: Fleet, name: str) -> Process:
    return fleet.launch_worker(_MODULES, name=name, queues=_WORKER_QUEUES[name])


@contextmanager
def _restarting_workers(console: Console, fleet: Fleet) -> Iterator[None]:
    """Replace each worker that exits, as one does to get rid of a tool that will not stop."""
    done = threading.Event()

    def supervise() -> None:
        running = list(fleet.workers)
        while not done.wait(0.2):
            for worker in [worker for worker in running if worker.returncode is not None]:
                running.remove(worker)
                worker.kill()  # Its companion, and whatever its tools started.
                said = f"{worker.name} {describe_exit(worker.wait())}. Restarting."
                console.print(said, style="yellow")
                try:
                    with fleet.starting():
                        successor = _launch_worker(fleet, worker.name)
                    running.append(successor)
                except ToolrelayError as error:
                    console.print(block(str(error), "red"))

    supervisor = threading.Thread(target=supervise, daemon=True)
    supervisor.start()
    try:
        yield
    finally:
        done.set()
        supervisor.join()  # Or it could start a worker after the others were stopped.


def _ask(console: Console, client: Client, question: str) -> None:
    _say(console, "You", "", question)
    with console.status("Working"):
        run = client.run(question, tools=["*"], context=CONTEXT)
        while not run.ended:
            for call in run.calls:
                if call.status == CallStatus.AWAITING_APPROVAL:
                    _say(console, "Approve?", "yellow", call.preview or call.tool)
                    client.approve(call)
                    _say(console, "Yes", "yellow", "The demo approves it for you.")
            run = client.wait(run.id)
    if run.status == RunStatus.FAILED and run.error:
        raise ToolrelayError(run.error.message)
    _say(console, "Model", "green", run.output or "")
    console.print()
    # Without its title, which is the question again.
    print_trace(console, run.model_copy(update={"title": ""}), client.trace(run.id))


def _say(console: Console, speaker: str, colour: str, words: str) -> None:
    grid = Table.grid(Column(width=10, style=f"bold {colour}"), Column(overflow="fold"))
    grid.add_row(speaker, block(words))
    console.print(grid)


def _stage_incidents(fleet: Fleet, client: Client) -> None:
    """One worker lacks a module, and a new build fails every call.

    docs/guides/find-why-a-tool-fails.md walks through both.
    """
    module = incidents.__name__
    with fleet.starting():
        for number, fault in enumerate(("", "", "no-pillow"), 1):
            env = {incidents.FAULT: fault}
            fleet.launch_worker([module], name=f"worker-{number}", build="v1", env=env)
    incidents.call_both(client)
    env = {incidents.FAULT: "renamed-field"}
    fleet.launch_worker([module], name="worker-4", build="v2", env=env)


def _stay(console: Console, client: Client, *, with_traffic: bool) -> None:
    console.print("\nThe system stays up.", style="bold")
    if with_traffic:
        console.print("Sample traffic is coming in, with some failures and a call to approve.")
        console.print("Within a minute, a broken worker is ejected and a bad deploy is withdrawn.")
    commands = [
        'toolrelay run "Cancel ORD-1002" --context customer_id=C-1',
        "toolrelay stats --watch",
        "toolrelay alerts",
    ]
    print_next_steps(console, client.url, commands)
    if with_traffic:
        trickle(client)
    while True:
        signal.pause()
