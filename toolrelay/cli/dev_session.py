"""`toolrelay dev`: keeping an orchestrator and a worker running on code that changes."""

import fcntl
import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from watchfiles import Change, DefaultFilter, watch

from ..config.envfile import variables_for_tools
from ..config.models import has_model_server
from ..config.settings import load_settings
from ..display import count
from ..errors import ToolrelayError
from ..local.fleet import Fleet, OrchestratorProcess
from ..local.process import Process, describe_exit
from ..local.redis_server import RedisServer
from ..local.storage import storage_in
from ..records import ToolSpec
from .render.log_lines import LogTail, in_order, readable, reason_to_exit
from .render.next_steps import call_command, print_next_steps
from .render.text import block, make_console

_DATA = Path(".toolrelay")
_DRAIN_SECONDS = 30
"""So that workers with old code do not pile up behind long calls."""
_STOP_SECONDS = 5
_NO_MODEL = (
    "No model is set, and `toolrelay call` needs none. For `toolrelay run`, put TOOLRELAY_MODEL "
    "and OPENAI_API_KEY (or ANTHROPIC_API_KEY, or OPENAI_BASE_URL) in .env, which is reloaded too."
)


def run_dev(modules: Sequence[str], *, port: int) -> None:
    load_settings()  # A mistake in them is reported once, here, and not by each process.
    # Like its Redis, its storage is its own, whatever `.env` says for production.
    own = {**storage_in(_DATA), "TOOLRELAY_REDIS_WAIT_REPLICAS": "0"}
    env = {**os.environ, **own, "TOOLRELAY_LOG_FORMAT": "json"}
    with (
        _own_data_folder() as data,
        RedisServer(data) as redis,
        TemporaryDirectory(prefix="toolrelay-") as logs,
        Fleet(redis.url, Path(logs), env) as fleet,
    ):
        fleet.adopt_storage()  # For a folder that an earlier release made.
        session = _Session(fleet, redis, modules)
        try:
            session.run(port)
        except KeyboardInterrupt:
            with suppress(KeyboardInterrupt):  # A second Ctrl-C waits for nothing.
                session.stop()


class _Session:
    _orchestrator: OrchestratorProcess
    _worker: Process

    def __init__(self, fleet: Fleet, redis: RedisServer, modules: Sequence[str]) -> None:
        self._fleet = fleet
        self._redis = redis
        self._modules = modules
        self._console = make_console()
        self._tails: dict[Process, LogTail] = {}
        self._ready: set[Process] = set()
        self._hints_due = True

    def run(self, port: int) -> None:
        changes = _changes(self._modules)
        next(changes)  # Watching starts here, so that an edit during the first import counts.
        self._start_orchestrator(port)
        self._start_worker()
        self._say(f"Starting Redis, an orchestrator and a worker for {' '.join(self._modules)}")
        for paths in changes:
            if paths:
                self._reload(paths)
            self._supervise()

    def stop(self) -> None:
        self._say("\nStopping. The runs stay in .toolrelay for next time.")
        for process in reversed(self._fleet.processes):
            process.stop(_STOP_SECONDS)

    def _start_orchestrator(self, port: int) -> None:
        self._orchestrator = self._fleet.launch_orchestrator(port=port, env=_from_env_file())
        self._tails[self._orchestrator] = LogTail(self._orchestrator.log_path)

    def _start_worker(self) -> None:
        self._worker = self._fleet.launch_worker(
            self._modules, env=_from_env_file(), drain_timeout=_DRAIN_SECONDS
        )
        self._tails[self._worker] = LogTail(self._worker.log_path)

    def _reload(self, paths: set[Path]) -> None:
        names = sorted(os.path.relpath(path) for path in paths)
        self._say(
            f"{names[0] if len(names) == 1 else count(len(names), 'file')} changed. Reloading."
        )
        # Not waited for: calls that are under way finish on the old code.
        self._worker.signal(signal.SIGTERM if self._worker in self._ready else signal.SIGKILL)
        self._start_worker()
        if any(path.name == ".env" for path in paths) or self._orchestrator.returncode is not None:
            self._orchestrator.stop(_STOP_SECONDS)
            self._start_orchestrator(self._orchestrator.port)
            self._hints_due = True

    def _supervise(self) -> None:
        if not self._redis.running:
            self._say("Redis ended. Starting it again.", "yellow")
            self._redis.start()
        # Who has ended is settled before the logs are read, so that its last lines are shown.
        ended = {process for process in self._tails if process.returncode is not None}
        exit_reason = None
        for name, raw in in_order(
            (process.name, tail.new_lines(ended=process in ended))
            for process, tail in self._tails.items()
        ):
            self._console.print(readable(name.partition("-")[0], raw), soft_wrap=True)
            if name == self._worker.name and (reason := reason_to_exit(raw)):
                exit_reason = reason
        if exit_reason and self._worker in self._ready:
            # Not waited for, since it first finishes its other calls.
            self._say(f"The worker is exiting: {exit_reason}. Starting another.", "yellow")
            self._start_worker()
        for process in list(self._tails):
            if process in ended:
                del self._tails[process]
                process.kill()  # Its companion, and whatever its tools started.
                self._ended(process)
            elif process not in self._ready and process.is_ready():
                self._ready.add(process)
                self._became_ready()

    def _ended(self, process: Process) -> None:
        if process not in (self._worker, self._orchestrator):
            if self._worker in self._ready:  # Its predecessor has drained.
                self._fleet.forget_idle_queues()
            return
        role = "worker" if process is self._worker else "orchestrator"
        if process in self._ready:
            self._say(f"The {role} {describe_exit(process.wait())}. Restarting.", "yellow")
            if process is self._worker:
                self._start_worker()
            else:
                self._start_orchestrator(self._orchestrator.port)
        else:
            self._say(f"The {role} did not start. Fix that and save, to try again.", "red")

    def _became_ready(self) -> None:
        if not {self._orchestrator, self._worker} <= self._ready:
            return
        self._fleet.forget_idle_queues()  # Or a tool that was deleted would still be offered.
        # The catalog also has the tools of a worker that is still draining.
        listing = self._fleet.listing(self._worker.name)
        tools = [tool for tool in self._fleet.tools() if listing and tool.name in listing.tools]
        self._say(f"Ready, with {', '.join(tool.name for tool in tools)}", "green")
        if self._hints_due and tools:
            self._hints_due = False
            self._print_hints(tools)

    def _print_hints(self, tools: Sequence[ToolSpec]) -> None:
        settings, url = load_settings(), self._orchestrator.url
        if (settings.model or settings.models_file) and has_model_server(settings):
            first = f'toolrelay run "What can you do with {tools[0].name}?"'
        else:
            first = call_command(tools[0])
            self._console.print(_NO_MODEL, style="yellow")
        print_next_steps(self._console, url, [first, "toolrelay runs", "toolrelay tools"])

    def _say(self, message: str, colour: str = "") -> None:
        self._console.print(block(message, f"bold {colour}"), soft_wrap=True)


def _from_env_file() -> dict[str, str]:
    try:
        return variables_for_tools()
    except ToolrelayError:  # The process reads the file too, and will report the mistake.
        return {}


@contextmanager
def _own_data_folder() -> Iterator[Path]:
    """Two Redis servers appending to one file would ruin it."""
    try:
        _DATA.mkdir(mode=0o700, exist_ok=True)
        if _DATA.stat().st_mode & 0o077:  # It holds every run's messages and results.
            _DATA.chmod(0o700)
        (_DATA / ".gitignore").write_text("*\n")
        lock = (_DATA / "lock").open("w")
    except OSError as error:
        raise ToolrelayError(
            f"Can't keep data in {_DATA.absolute()} ({error.strerror}). "
            "Run `toolrelay dev` in a folder that you can write to."
        ) from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ToolrelayError(
                "`toolrelay dev` is already running in this folder. Stop that one first."
            ) from None
        yield _DATA


def _changes(modules: Sequence[str]) -> Iterator[set[Path]]:
    """The source files that changed, several times a second, whether or not any did."""
    here = Path.cwd()
    named = {Path(module).resolve() for module in modules if Path(module).is_file()}
    homes = {file.parent for file in named if file.suffix == ".py"}
    folders = {here} | {home for home in homes if not home.is_relative_to(here)}
    # A desktop app's folder may be large, so its file is looked at and not watched.
    stamps = {file: _stamp(file) for file in named if file.suffix != ".py"}
    is_not_junk = DefaultFilter(ignore_dirs=[*DefaultFilter.ignore_dirs, "site-packages"])

    def is_source(change: Change, path: str) -> bool:
        return (path.endswith(".py") or path == str(here / ".env")) and is_not_junk(change, path)

    try:
        # Filtered here: `watch` would yield nothing for as long as Redis kept writing its file.
        for batch in watch(
            *folders,
            watch_filter=None,
            debounce=250,
            rust_timeout=100,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        ):
            before, stamps = stamps, {file: _stamp(file) for file in stamps}
            edited = {file for file, _ in stamps.items() - before.items()}
            yield edited | {Path(path) for change, path in batch if is_source(change, path)}
    except OSError as error:
        raise ToolrelayError(
            f"Can't watch {here} for changes ({error}). Run `toolrelay dev` in a smaller folder, "
            "or set WATCHFILES_FORCE_POLLING=1."
        ) from None


def _stamp(file: Path) -> int | None:
    try:
        return file.stat().st_mtime_ns
    except OSError:
        return None
