"""What prefork children must not share. Each call here has a child of its own."""

import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.long.workers.bench import log_lines
from toolrelay.testing import LocalStack
from toolrelay.workers.pools import descriptors


class PortTeller(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        port = str(self.client_address[1]).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(port)))
        self.end_headers()
        self.wfile.write(port)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def stack():
    with ThreadingHTTPServer(("127.0.0.1", 0), PortTeller) as server, LocalStack() as stack:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        stack.start_worker(
            "tests.long.workers.forked_tools",
            pool="prefork",
            concurrency=1,
            max_tasks_per_child=1,
            env={"PORT_TELLER": str(server.server_port)},
        )
        yield stack
        server.shutdown()


def call(stack, name):
    asked = {"id": "1", "type": "function", "function": {"name": name, "arguments": "{}"}}
    return stack.client.call_tools([asked], tools=[name]).calls[0]


def test_each_child_seeds_anew_what_the_user_did_not_seed(stack):
    (first, seeded), (second, seeded_again) = (call(stack, "draw").result for _ in range(2))
    assert len(first) == 10
    assert [name for name in first if first[name] == second[name]] == []
    assert seeded == seeded_again
    [warning] = log_lines(stack.workers[0], "worker.shared_random_state")
    assert warning["variables"] == ["tests.long.workers.forked_tools.chosen"]


def test_no_child_talks_over_a_connection_that_was_opened_at_import(stack):
    at_import, in_the_child = call(stack, "ask_pool").result
    assert at_import != in_the_child
    assert call(stack, "ask_bare").error.type == "BrokenPipeError"
    assert log_lines(stack.workers[0], "worker.connections_at_import")[0]["connections"] == 2


def test_a_copy_of_a_socket_that_the_worker_was_started_with_stays_open(monkeypatch):
    """Such as standard error under systemd."""
    monkeypatch.setattr(descriptors, "_connections", set())
    with (
        socket.create_server(("127.0.0.1", 0)) as journal,
        socket.create_connection(journal.getsockname()) as stderr,
    ):
        with descriptors.noting_descriptors():
            copy, new = stderr.dup(), socket.create_connection(journal.getsockname())
        with copy, new:
            assert descriptors.count_connections() == 1


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux can open a file again.")
def test_no_child_moves_anothers_position_in_a_file(stack):
    assert [call(stack, "read_on").result for _ in range(2)] == ["A module"] * 2


def test_celery_does_not_read_what_takes_the_number_of_a_dead_childs_pipe():
    program = Path(__file__).with_name("stale_pipe.py")
    assert subprocess.check_output([sys.executable, program], text=True) == "False\n"
