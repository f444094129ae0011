"""One log format for toolrelay, its libraries and the user's tools."""

import json
import logging
import reprlib
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

import structlog
from pydantic_core import to_json
from structlog.typing import EventDict, Processor, WrappedLogger

from ..config.settings import Settings
from ..redaction import Secrets
from .log_writer import LogWriter
from .secrets_in_use import all_secrets, own_secrets

# These say at INFO, for every call or request, what our own lines already say.
_CHATTY = ("celery", "kombu", "httpx2", "httpcore2", "openai", "mcp", "uvicorn.access")
# These put colour codes, or a task's arguments and so its context, into `extra`.
_WITHOUT_EXTRA = ("celery", "kombu", "uvicorn")
_RECORD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime"}
# Names that structlog's renderers give a meaning, even in a line that does not have them yet.
_RESERVED = {"exception", "exc_info", "stack", "stack_info", "logger_name"}
_LEVELS = {"exception": "error", "warn": "warning"}


def _add_extra(_logger: WrappedLogger, _method: str, event: EventDict) -> EventDict:
    """Add the fields of `logging.info(..., extra={...})`. A taken name gets `extra_` first."""
    record: logging.LogRecord = event["_record"]
    if str(record.name).partition(".")[0] not in _WITHOUT_EXTRA:
        for key, value in vars(record).items():
            if key not in _RECORD_ATTRIBUTES:
                name = str(key)
                while name in event or name in _RESERVED:
                    name = f"extra_{name}"
                event[name] = _as_json_value(value)
    return event


def _as_json_value(value: object) -> object:
    """Not through pydantic, which would use up an iterator or read a file."""
    try:
        return json.loads(json.dumps(value, default=str), parse_constant=str)
    except Exception:  # A cycle, a key that is not text, or a `__str__` that raises.
        with suppress(Exception):
            return reprlib.repr(value)
        return f"<{type(value).__name__}>"


def _render_json(_logger: WrappedLogger, _method: str, event: EventDict) -> str:
    try:
        return to_json(event, fallback=repr, inf_nan_mode="strings").decode()
    except Exception:  # A lone surrogate, a cycle or a failing `repr` in what a tool logged.
        values = {key: _as_json_value(value) for key, value in event.items()}
        return json.dumps(values, separators=(",", ":"))


def _json_line(logger: WrappedLogger, method: str, event: EventDict) -> str:
    """All the work on one of structlog's lines, of which each call has at least two."""
    structlog.contextvars.merge_contextvars(logger, method, event)
    event["level"] = _LEVELS.get(method, method)
    second, microsecond = divmod(time.time_ns() // 1000, 10**6)
    event["timestamp"] = f"{_iso_second(second)}.{microsecond:06}Z"
    if "exc_info" in event:
        structlog.processors.format_exc_info(logger, method, event)
    return _secrets_for_structlog().hide_in_json(_render_json(logger, method, event))


@lru_cache(maxsize=1)
def _iso_second(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))


def _escape_controls(_logger: WrappedLogger, _method: str, event: EventDict) -> EventDict:
    """Keep text from models and tools from moving the cursor or forging a line."""
    return {
        _escaped(key): _escaped(value) if isinstance(value, str) else value
        for key, value in event.items()
    }


def _escaped(text: str) -> str:
    return text if text.isprintable() else repr(text)[1:-1]


def _hiding(find_secrets: Callable[[], Secrets], *, as_json: bool) -> Processor:
    def hide(_logger: WrappedLogger, _method: str, rendered: object) -> str:
        line, secrets = str(rendered), find_secrets()
        return secrets.hide_in_json(line) if as_json else secrets.hide(line)

    return hide


def _secrets_for_structlog() -> Secrets:
    """No tool runs on the main thread, so a run's secrets cannot blank out our lines on others."""
    return own_secrets() if threading.current_thread() is threading.main_thread() else all_secrets()


def _log_uncaught(failure: threading.ExceptHookArgs) -> None:
    """Python would print it as it is, with any secret that it quotes."""
    if failure.exc_type is not SystemExit:
        logging.getLogger("threading").error("Exception in a thread", exc_info=failure.exc_value)


def configure_logging(settings: Settings) -> None:
    """Send every record to stderr: readable on a terminal, one JSON object a line elsewhere."""
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    terminal = sys.stderr.isatty()
    readable = settings.log_format == "console" or (settings.log_format == "auto" and terminal)
    enrich: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("%H:%M:%S" if readable else "iso", utc=not readable),
    ]
    # The plain formatter: the rich one prints local variables, and so context values.
    console = structlog.dev.ConsoleRenderer(
        colors=terminal, exception_formatter=structlog.dev.plain_traceback
    )
    render: list[Processor] = (
        [_escape_controls, console]
        if readable
        else [structlog.processors.format_exc_info, _render_json]
    )
    writer = LogWriter(sys.stderr)
    structlog.configure(
        processors=[*enrich, *render, _hiding(_secrets_for_structlog, as_json=False)]
        if readable
        else [_json_line],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: writer,
        cache_logger_on_first_use=True,
    )

    handler = logging.StreamHandler(writer)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[*enrich, structlog.stdlib.add_logger_name, _add_extra],
            processors=[
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                *render,
                _hiding(all_secrets, as_json=not readable),
            ],
        )
    )
    logging.basicConfig(handlers=[handler], level=level, force=True)
    logging.captureWarnings(True)
    threading.excepthook = _log_uncaught
    if level > logging.DEBUG:
        for name in _CHATTY:
            logging.getLogger(name).setLevel(max(level, logging.WARNING))
    for warning in settings.warnings:
        structlog.get_logger().warning("settings.suspect", detail=warning)
