"""The compose file, for a user's project and for this repository."""

import json
import math
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2

from ..config.settings import VARIABLES

TEMPLATES = Path(__file__).with_name("templates")

_MIN_STOP_HOURS = 24
_PLAIN_COMMAND = re.compile(r"[\w ./-]+", re.ASCII)
_SHARED = (
    "TOOLRELAY_LEASE_SECONDS",
    "TOOLRELAY_RETENTION_SECONDS",
    "TOOLRELAY_MAX_RESULT_BYTES",
    "TOOLRELAY_MAX_FILE_BYTES",
    "TOOLRELAY_CACHE_BYTES",
    "TOOLRELAY_REDIS_START_SECONDS",
    "TOOLRELAY_REDIS_WAIT_REPLICAS",
    "TOOLRELAY_REDIS_ALLOW_DATA_LOSS",
    "TOOLRELAY_LOG_LEVEL",
    "TOOLRELAY_LOG_FORMAT",
    "OTEL_EXPORTER_OTLP_ENDPOINT",
    "OTEL_EXPORTER_OTLP_HEADERS",
)
"""What workers read too. The orchestrator gets all of `.env`."""
_MORE_TRACING = (
    "OTEL_EXPORTER_OTLP_PROTOCOL",
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT",
    "OTEL_RESOURCE_ATTRIBUTES",
    "OTEL_SERVICE_NAME",
    "OTEL_TRACES_EXPORTER",
    "OTEL_TRACES_SAMPLER",
    "OTEL_TRACES_SAMPLER_ARG",
)
_MODEL = ("TOOLRELAY_MODEL", *(name for name in VARIABLES if not name.startswith("TOOLRELAY_")))
_NOT_PASSED_ON = {
    *("TOOLRELAY_REDIS_URL", "TOOLRELAY_STORE_URL", "TOOLRELAY_DATABASE_URL", "TOOLRELAY_URL"),
    *("TOOLRELAY_PUBLIC_URL", "TOOLRELAY_ALLOWED_HOSTS", "TOOLRELAY_HEALTH_FILE"),
    "TOOLRELAY_BUILD",
}
"""The template sets these, but for the last, which `toolrelay deploy` puts in the image."""


def render(template: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template(f"{template}.jinja").render(values)


def for_project(
    modules: Sequence[str], timeouts: Mapping[str, float], tool_variables: Sequence[str]
) -> str:
    """`timeouts` has each queue, with the longest timeout of its tools."""
    workers: dict[str, str] = {}
    for queue in sorted(timeouts, key=lambda name: (name != "default", name)):
        service = "worker" if queue == "default" else "worker-" + _fit_for_image(queue)
        while service in workers:
            service += "-2"
        workers[service] = _as_yaml(["toolrelay", "worker", *modules, "--queues", queue])
    return render(
        "docker-compose.yml",
        repository=False,
        workers=workers,
        stop_hours=max(_MIN_STOP_HOURS, math.ceil(max(timeouts.values()) / 3600) + 1),
        shared_settings=_SHARED,
        orchestrator_settings=_MODEL,
        tool_variables=tool_variables,
    )


def for_repository() -> str:
    demo = "toolrelay worker toolrelay.demo.tools --queues"
    return render(
        "docker-compose.yml",
        repository=True,
        workers={"worker": f"{demo} default", "worker-slow": f"{demo} slow --concurrency 4"},
        stop_hours=_MIN_STOP_HOURS,
        shared_settings=_SHARED + _MORE_TRACING,
        orchestrator_settings=[n for n in VARIABLES if n not in {*_SHARED, *_NOT_PASSED_ON}],
    )


def _fit_for_image(queue: str) -> str:
    """A service's name is also part of its image's."""
    return "-".join(re.findall(r"[a-z0-9]+", queue.lower())) or "queue"


def _as_yaml(command: Sequence[str]) -> str:
    if _PLAIN_COMMAND.fullmatch(line := shlex.join(command)):
        return line
    return json.dumps(command, ensure_ascii=False).replace("$", "$$")


if __name__ == "__main__":
    print(for_repository(), end="")
