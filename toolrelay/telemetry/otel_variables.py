"""The `OTEL_*` variables that choose exporters and propagators.

As OpenTelemetry's specification has it, names are read in any case, an empty variable is unset, and
a name that is not known is ignored with a warning.

The SDK reads every other variable. Its own configurator is not used, since it is private, defaults
to gRPC, ignores an endpoint that comes without an exporter's name, and raises for a name that it
does not know.
"""

import os
from functools import cache
from importlib.metadata import EntryPoint, entry_points

import structlog

_OTLP_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
_OLDER_NAMES = {"logging": "console"}


def warn(detail: str) -> None:
    structlog.get_logger().warning("settings.suspect", detail=detail)


def wanted_exporters() -> list[EntryPoint]:
    """Nothing is sent to a default address unless an exporter is named."""
    names = _names("OTEL_TRACES_EXPORTER")
    endpoint = _value("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or _value("OTEL_EXPORTER_OTLP_ENDPOINT")
    if _value("OTEL_SDK_DISABLED") == "true" or not (names or endpoint):
        return []
    installed = {e.name: e for e in entry_points(group="opentelemetry_traces_exporter")}
    names = [_OLDER_NAMES.get(name, name) for name in names]
    known = _keep_known("OTEL_TRACES_EXPORTER", names, {*installed, "otlp", "none"})
    if endpoint and not known:
        known = ["otlp"]

    chosen = dict.fromkeys(_otlp_exporter() if name == "otlp" else name for name in known)
    if "otlp_proto_grpc" in chosen.keys() - installed.keys():
        warn("OTLP over grpc is off: install opentelemetry-exporter-otlp-proto-grpc.")
    return [installed[name] for name in chosen if name in installed]


@cache
def drop_unknown_propagators() -> tuple[str, ...]:
    """Take out of `OTEL_PROPAGATORS` those that are not installed, and give a warning for each.

    `opentelemetry.propagate` raises for them as it is imported, and FastAPI imports it. So this
    first runs before logging is set up, and a later call gives the same warnings.
    """
    if not (names := _names("OTEL_PROPAGATORS")):
        return ()
    known = {*entry_points(group="opentelemetry_propagator").names, "none"}
    kept = ",".join(name for name in names if name in known)
    os.environ["OTEL_PROPAGATORS"] = kept or "tracecontext,baggage"
    return tuple(_ignored("OTEL_PROPAGATORS", name, known) for name in names if name not in known)


def _otlp_exporter() -> str:
    for variable in ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"):
        if known := _keep_known(variable, _names(variable), set(_OTLP_EXPORTERS)):
            return _OTLP_EXPORTERS[known[0]]
    return _OTLP_EXPORTERS["http/protobuf"]


def _keep_known(variable: str, names: list[str], known: set[str]) -> list[str]:
    for name in names:
        if name not in known:
            warn(_ignored(variable, name, known))
    return [name for name in names if name in known]


def _ignored(variable: str, name: str, known: set[str]) -> str:
    return f"{variable}: {name} is ignored. These can be used: {', '.join(sorted(known))}."


def _names(variable: str) -> list[str]:
    return _value(variable).replace(",", " ").split()


def _value(variable: str) -> str:
    return os.environ.get(variable, "").strip().lower()
