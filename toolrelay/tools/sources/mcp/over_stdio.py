"""The transport to a server that is a program.

The SDK's own drops any line that is not exactly one message, and never says that the program has
ended.
"""

import asyncio
import os
import signal
import time
from asyncio.subprocess import SubprocessStreamProtocol
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import types
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage

from .address import Address
from .messages import ends_in_message, read_messages, unreadable_reply

_CHUNK_BYTES = 2**16
_EXIT_SECONDS = 2
_QUIET_SECONDS = 0.25
_MAX_HOLD_SECONDS = 5
_MAX_LOGGED_LINES = 100
_MAX_LINE_BYTES = 256 * 2**20
_KEPT_BYTES = 1024


@asynccontextmanager
async def over_stdio(
    address: Address,
    env: Mapping[str, str],
    *,
    on_text: Callable[[str, str], None],
    on_end: Callable[[], None],
) -> AsyncIterator[Any]:
    """`on_text` gets "stdout" or "stderr", and each line there that is no message."""
    loop = asyncio.get_running_loop()
    process, pipes = await loop.subprocess_exec(
        lambda: _Pipes(limit=_CHUNK_BYTES, loop=loop),
        *address.command,
        env={**get_default_environment(), **env},
        cwd=address.cwd,
        start_new_session=True,
    )
    assert pipes.stdin
    assert pipes.stdout
    assert pipes.stderr
    to_client, incoming = anyio.create_memory_object_stream[SessionMessage]()
    outgoing, from_client = anyio.create_memory_object_stream[SessionMessage]()
    reading = asyncio.create_task(_read(pipes.stdout, to_client, on_text, on_end))
    writing = asyncio.create_task(_write(pipes.stdin, from_client, reading))
    logging = asyncio.create_task(_log(pipes.stderr, on_text))
    try:
        with incoming, outgoing:
            yield incoming, outgoing
    finally:
        try:
            await asyncio.wait([writing], timeout=0.5)  # Such as the notice of a cancelled call.
            pipes.stdin.close()
            await _stop(process)
            await asyncio.wait([logging], timeout=0.5)  # For its last words.
        finally:
            for task in (reading, writing, logging):
                task.cancel()
            process.close()


class _Pipes(SubprocessStreamProtocol):
    """Ends the output of a program that has crashed, which a child of it may still hold open."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._program: asyncio.SubprocessTransport = transport

    def process_exited(self) -> None:
        # With 0, it may be a launcher whose child is the server.
        if self._program.get_returncode() and (stdout := self._program.get_pipe_transport(1)):
            asyncio.get_running_loop().call_later(_QUIET_SECONDS, stdout.close)
        super().process_exited()


class _Output:
    """Finds the messages in a program's output.

    A line with none is held until the output pauses. It may be a part of a message that has several
    lines, or a log's shortened copy of the reply that follows. A message with no line end is also
    read at a pause.
    """

    def __init__(self, on_text: Callable[[str, str], None]) -> None:
        self._on_text = on_text
        self._partial = bytearray()
        self._held: list[str] = []
        self._held_since = 0.0
        self._may_be_whole = False
        self._is_too_long = False
        """Then `_partial` has only the two ends of its line, where a reply's id is."""

    def seconds_to_wait(self) -> float | None:
        """After this long with no more output, `release` is due."""
        left = self._held_since + _MAX_HOLD_SECONDS - time.monotonic()
        if self._held:
            return min(_QUIET_SECONDS, left)
        return _QUIET_SECONDS if self._may_be_whole else None

    def feed(self, chunk: bytes) -> list[types.JSONRPCMessage]:
        self._partial += chunk
        if self._is_too_long or len(self._partial) > _MAX_LINE_BYTES + len(chunk):
            return self._skip_long_line()
        self._may_be_whole = self._partial[-16:].rstrip(b" \t\r").endswith(b"}")
        if b"\n" not in chunk:
            return []
        *lines, self._partial = self._partial.split(b"\n")
        messages = []
        for line in (each.decode(errors="replace") for each in lines):
            if '"jsonrpc"' in line and (found := read_messages(line)):
                messages += found
            elif self._held or line.strip():
                self._held_since = self._held_since if self._held else time.monotonic()
                self._held.append(line)
        return messages

    def release(self) -> list[types.JSONRPCMessage]:
        may_be_whole, self._may_be_whole = self._may_be_whole, False
        if may_be_whole:
            rest = self._partial.decode(errors="replace")
            if ends_in_message(rest) or ends_in_message("\n".join([*self._held, rest])):
                return [*self.feed(b"\n"), *self._release_lines()]
        return self._release_lines()

    def finish(self) -> list[types.JSONRPCMessage]:
        """A reply that breaks off here is not unreadable: it was lost with its process."""
        messages = self.release()
        if self._is_too_long:
            return messages
        return [*read_messages(self._partial.decode(errors="replace")), *messages]

    def _skip_long_line(self) -> list[types.JSONRPCMessage]:
        line, has_ended, rest = self._partial.partition(b"\n")
        line[_KEPT_BYTES:-_KEPT_BYTES] = b" [too long to read] "
        self._is_too_long, self._may_be_whole = not has_ended, False
        self._partial = bytearray() if has_ended else line
        if not has_ended:
            return []
        text = line.decode(errors="replace")
        if (reply := unreadable_reply(text)) is None:
            self._on_text("stdout", text)
        return [*filter(None, [reply]), *self.feed(bytes(rest))]

    def _release_lines(self) -> list[types.JSONRPCMessage]:
        lines, self._held = self._held, []
        if messages := read_messages("\n".join(lines)):
            lines = lines if len(lines) > 1 else []
        # The SDK ignores the error for a request that has been answered.
        replies = [unreadable_reply(line) for line in lines]
        if not (messages or any(replies)):
            for line in lines[-_MAX_LOGGED_LINES:]:
                self._on_text("stdout", line)
        return [*messages, *filter(None, replies)]


async def _read(
    stdout: asyncio.StreamReader,
    to_client: MemoryObjectSendStream[SessionMessage],
    on_text: Callable[[str, str], None],
    on_end: Callable[[], None],
) -> None:
    async def pass_on(messages: list[types.JSONRPCMessage]) -> None:
        # Once the client has gone, the output is still read, so that the program can exit.
        with suppress(anyio.BrokenResourceError):
            for message in messages:
                if isinstance(message, types.JSONRPCError) and message.id is None:
                    on_text("stdout", message.error.model_dump_json())  # No call can be told.
                await to_client.send(SessionMessage(message))

    output = _Output(on_text)
    try:
        while not stdout.at_eof():
            seconds = output.seconds_to_wait()
            if seconds is None or seconds > 0:
                with suppress(TimeoutError):
                    async with asyncio.timeout(seconds):
                        chunk = await stdout.read(_CHUNK_BYTES)
                    await pass_on(output.feed(chunk))
                    continue
            await pass_on(output.release())
        await pass_on(output.finish())
    finally:
        on_end()
        to_client.close()


async def _write(
    stdin: asyncio.StreamWriter,
    from_client: MemoryObjectReceiveStream[SessionMessage],
    reading: asyncio.Task[None],
) -> None:
    with from_client:
        try:
            async for sent in from_client:
                text = sent.message.model_dump_json(by_alias=True, exclude_unset=True)
                stdin.write(f"{text}\n".encode())
                await stdin.drain()
        except OSError:  # It takes no more requests, but its last replies may still be unread.
            await asyncio.wait([reading], timeout=_EXIT_SECONDS)
            reading.cancel()


async def _log(stderr: asyncio.StreamReader, on_text: Callable[[str, str], None]) -> None:
    while not stderr.at_eof():
        with suppress(ValueError):  # The reader has dropped a line of over 64 KiB.
            on_text("stderr", (await stderr.readline()).decode(errors="replace"))


async def _stop(process: asyncio.SubprocessTransport) -> None:
    """It has a moment to exit by itself. Then its whole process group is ended."""
    for number in (None, signal.SIGTERM, signal.SIGKILL):
        if number:
            with suppress(OSError):
                os.killpg(process.get_pid(), number)
        deadline = time.monotonic() + _EXIT_SECONDS
        while time.monotonic() < deadline:
            if process.get_returncode() is not None:
                return
            await asyncio.sleep(0.01)
