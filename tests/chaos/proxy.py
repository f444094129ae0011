"""One process's way to Redis or to the store: a TCP proxy on loopback that can misbehave."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass

from benchmarks.link import PACKET_BYTES, Wire, listening_socket
from toolrelay.local.ports import HOST

from .evidence import Span

_SHORTEST_SILENCE = 0.6
_CHUNK_BYTES = 2**18
_DISK_FULL = b"HTTP/1.1 507 Insufficient Storage\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"


@dataclass(eq=False)
class _Connection:
    client: asyncio.StreamWriter
    redis: asyncio.StreamWriter
    doomed: bool = False

    def cut(self):
        self.client.transport.abort()
        self.redis.transport.abort()


class Proxy:
    def __init__(self, redis_port):
        self.partitioned = False
        self.full = False
        """For the store: refuse puts as a full disk does, and count them in `refused`."""
        self.refused = 0
        self.bits_per_second = None
        self.to_lose = []
        """Byte strings. Each loses one reply: one that holds it, or answers a script that does."""
        self._redis_port = redis_port
        self._connections = set()
        self._up, self._down = Wire(), Wire()
        self._silences = []
        self._last_script = time.time()

    async def open(self):
        """Start listening, and give the URL to use in place of Redis's."""
        self._server = await asyncio.start_server(self._relay, sock=listening_socket())
        self.port = self._server.sockets[0].getsockname()[1]
        return f"redis://{HOST}:{self.port}/0"

    async def close(self):
        self._server.close()
        while self.cut():
            await asyncio.sleep(0.01)

    def cut(self):
        """Drop every connection, with whatever is in flight, and say how many there were."""
        for connection in self._connections:
            connection.cut()
        return len(self._connections)

    def silences(self):
        return [*self._silences, Span(self._last_script, time.time())]

    async def _relay(self, commands, client):
        try:
            replies, redis = await asyncio.open_connection(HOST, self._redis_port)
        except OSError:
            client.transport.abort()
            return
        connection = _Connection(client, redis)
        self._connections.add(connection)
        await asyncio.gather(
            self._pump(connection, commands, redis, self._up, self._let_command_by),
            self._pump(connection, replies, client, self._down, self._let_reply_by),
        )
        self._connections.remove(connection)

    async def _pump(self, connection, source, sink, wire, let_by):
        with suppress(OSError):
            while chunk := await source.read(
                PACKET_BYTES if self.bits_per_second else _CHUNK_BYTES
            ):
                if self.bits_per_second:
                    await wire.carry(len(chunk), self.bits_per_second)
                if self.partitioned or sink.is_closing() or not let_by(connection, chunk):
                    break
                sink.write(chunk)
                await sink.drain()
        connection.cut()

    def _let_command_by(self, connection, chunk):
        if self.full and chunk.startswith(b"PUT /"):
            self.refused += 1
            connection.client.write(_DISK_FULL)
            return False
        if b"FCALL" in chunk:
            now = time.time()
            if now - self._last_script >= _SHORTEST_SILENCE:
                self._silences.append(Span(self._last_script, now))
            self._last_script = now
            connection.doomed = connection.doomed or self._take_marker(chunk)
        return True

    def _let_reply_by(self, connection, chunk):
        # That there is a reply shows that Redis has executed the command.
        return not connection.doomed and not self._take_marker(chunk)

    def _take_marker(self, chunk):
        marker = next((marker for marker in self.to_lose if marker in chunk), None)
        if marker:
            self.to_lose.remove(marker)
        return marker is not None
