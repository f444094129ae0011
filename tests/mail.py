from contextlib import contextmanager
from email import message_from_bytes, policy

from aiosmtpd.controller import Controller

from toolrelay.local.ports import ReservedPort


@contextmanager
def mail_server():
    """An SMTP server on loopback. Gives its address as Apprise takes it, and the mails it gets."""
    mails = []

    class Handler:
        async def handle_DATA(self, server, session, envelope):
            mails.append(message_from_bytes(envelope.content, policy=policy.default))
            return "250 OK"

    port = ReservedPort()
    server = Controller(Handler(), "127.0.0.1", port.number, ready_timeout=60, server_hostname="m")
    server.start()
    try:
        yield f"mailto://127.0.0.1:{port.number}?from=relay@a.test&to=ops@a.test", mails
    finally:
        server.stop()
        port.release()
