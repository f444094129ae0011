import os
import subprocess
import sys

import pytest
from structlog.testing import capture_logs

from toolrelay.telemetry import otel_variables

HTTP = "otlp_proto_http"
ENDPOINT = {"EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1"}


@pytest.mark.parametrize(
    ("variables", "exporters", "warning"),
    [
        ({}, [], None),
        (ENDPOINT, [HTTP], None),
        ({**ENDPOINT, "TRACES_EXPORTER": ""}, [HTTP], None),
        ({**ENDPOINT, "TRACES_EXPORTER": "None"}, [], None),
        ({**ENDPOINT, "SDK_DISABLED": "TRUE"}, [], None),
        ({"TRACES_EXPORTER": "otlp,console"}, [HTTP, "console"], None),
        ({"TRACES_EXPORTER": " Console , OTLP,otlp,"}, ["console", HTTP], None),
        ({"TRACES_EXPORTER": "logging,console,none"}, ["console"], None),
        ({"TRACES_EXPORTER": "pigeon,console"}, ["console"], "pigeon is ignored"),
        ({"TRACES_EXPORTER": "pigeon"}, [], "pigeon is ignored"),
        ({**ENDPOINT, "TRACES_EXPORTER": "pigeon"}, [HTTP], "pigeon is ignored"),
        ({**ENDPOINT, "EXPORTER_OTLP_PROTOCOL": "HTTP/Protobuf"}, [HTTP], None),
        ({**ENDPOINT, "EXPORTER_OTLP_PROTOCOL": "http/json"}, [HTTP], "http/json is ignored"),
        ({**ENDPOINT, "EXPORTER_OTLP_TRACES_PROTOCOL": "grpc"}, [], "otlp-proto-grpc"),
    ],
)
def test_exporters_are_chosen_as_the_specification_says(monkeypatch, variables, exporters, warning):
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_{name}", value)
    with capture_logs() as logged:
        assert [exporter.name for exporter in otel_variables.wanted_exporters()] == exporters
    assert [warning in entry["detail"] for entry in logged] == ([True] if warning else [])


STARTING = """
from toolrelay.telemetry.tracing import configure_tracing
configure_tracing("test")
from opentelemetry.propagate import get_global_textmap
print("carries", sorted(get_global_textmap().fields))
"""


def test_values_that_opentelemetry_raises_for_do_not_stop_a_process():
    env = {
        "OTEL_TRACES_EXPORTER": "console",
        "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT": "many",
        "OTEL_PROPAGATORS": "pigeon,Baggage",
    }
    command = [sys.executable, "-c", STARTING]
    said = subprocess.check_output(command, env={**os.environ, **env}, text=True)
    assert "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT" in said
    assert "pigeon is ignored" in said
    assert "carries ['baggage']" in said
