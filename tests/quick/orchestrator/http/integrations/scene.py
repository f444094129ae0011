"""What the tests of the OpenAI and MCP routes share."""

import socket
import threading
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from tests.waiting import wait_for

OWNER, KIOSK, APPROVER = (f"s3cret-0123456789-{name}" for name in ("owner", "kiosk", "approver"))
ANN, BOB = (f"s3cret-0123456789-{name}" for name in ("ann", "bob"))


class Parcel:
    """The marks that the tools leave at one path."""

    def __init__(self, path):
        self.arguments = {"path": str(path)}
        self._path = path

    @property
    def marks(self):
        return len(self._path.read_text()) if self._path.exists() else 0

    def let_through(self):
        Path(f"{self._path}.open").touch()


def waiting_call(stack):
    [call] = wait_for(lambda: stack.client.calls(status="awaiting_approval").calls)
    return call


def running_call(stack, parcel):
    wait_for(lambda: parcel.marks)
    calls = stack.client.calls(tool="send").calls
    return next(call for call in calls if call.arguments == parcel.arguments)


class Balancer:
    """One address for several orchestrators. Each connection goes to the next that listens."""

    def __init__(self, *urls):
        self.point_at(*urls)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._clients = []
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.answers_to_lose = 0

    @property
    def connections(self):
        return len(self._clients)

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        _hang_up(self._listener, *self._clients)

    def point_at(self, *urls):
        self._ports = [urlsplit(url).port for url in urls]

    def cut(self):
        _hang_up(*self._clients)

    def _accept(self):
        with self._listener, suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = self._connect()
                self._clients.append(client)
                threading.Thread(target=self._join, args=(client, server), daemon=True).start()

    def _connect(self):
        for _ in range(len(self._ports)):
            self._ports.append(port := self._ports.pop(0))
            with suppress(ConnectionError):
                return socket.create_connection(("127.0.0.1", port))
        raise ConnectionError

    def _join(self, client, server):
        with client, server:
            asking = threading.Thread(target=_copy, args=(client, server), daemon=True)
            asking.start()
            if self.answers_to_lose:
                self.answers_to_lose -= 1
                server.recv(1)
                _hang_up(client, server)
            _copy(server, client)
            asking.join()


def _copy(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    _hang_up(source, sink)


def _hang_up(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
