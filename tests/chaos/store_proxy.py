"""A way to the S3 server that can play a full disk: it refuses puts, and lets all else by."""

from .proxy import Proxy

_BODY = b"<Error><Code>XMinioStorageFull</Code><Message>The disk is full.</Message></Error>"
_REFUSAL = (
    b"HTTP/1.1 507 Insufficient Storage\r\nConnection: close\r\n"
    b"Content-Length: %d\r\n\r\n%s" % (len(_BODY), _BODY)
)


class StoreProxy(Proxy):
    full = False
    refused = 0

    def _let_command_by(self, connection, chunk):
        if self.full and chunk.startswith(b"PUT /"):
            self.refused += 1
            connection.client.write(_REFUSAL)
            return False
        return True
