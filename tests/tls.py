"""TLS in front of a plain server on loopback."""

import asyncio
import ssl
import threading
from contextlib import suppress

import trustme


class Authority:
    """A private one, which nothing trusts until it is given `pem`."""

    def __init__(self, folder):
        self._authority = trustme.CA()
        self.pem = str(folder / "ca.pem")
        self._authority.cert_pem.write_to_path(self.pem)

    def server_context(self, host):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._authority.issue_cert(host).configure_cert(context)
        return context


class TlsFront:
    """With `tunnel`, it is a proxy: whichever host a CONNECT names, it leads to the same server."""

    def __init__(self, plain_port, authority, *, host="127.0.0.1", tunnel=False):
        self.tunnelled = []
        self._plain_port = plain_port
        self._context = authority.server_context(host)
        self._tunnel = tunnel
        self._era = 0

    def __enter__(self):
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        listening = asyncio.start_server(
            self._serve, "127.0.0.1", 0, ssl=None if self._tunnel else self._context
        )
        self._server = self._runner.run(listening)
        self.port = self._server.sockets[0].getsockname()[1]
        self._thread = threading.Thread(target=self._runner.get_loop().run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        loop = self._runner.get_loop()
        loop.call_soon_threadsafe(loop.stop)
        self._thread.join()
        self._server.close()
        self._runner.close()

    def fall_silent(self):
        """Every open connection stays open, and carries nothing more."""
        self._era += 1

    async def _serve(self, reader, writer):
        era = self._era
        if self._tunnel:
            self.tunnelled.append((await reader.readuntil(b"\r\n\r\n")).split()[1].decode())
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await writer.start_tls(self._context)

        async def pump(source, sink):
            try:
                with suppress(OSError):
                    while data := await source.read(65536):
                        if era == self._era:
                            sink.write(data)
            finally:
                sink.close()

        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._plain_port)
        await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))
