"""Kombu's Redis transport, without its redelivery and with a pop that fits the free slots."""

from collections.abc import Callable
from queue import Empty
from time import monotonic
from typing import Any

import structlog
from kombu.transport import redis as kombu_redis
from pydantic import Secret
from pydantic_core import from_json
from redis.client import PubSub
from redis.connection import Connection, parse_url
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import OutOfMemoryError

from toolrelay.ledger.work import ASSIGNMENT_HEADER, BROKER_PREFIX
from toolrelay.redis.errors import Unavailable
from toolrelay.redis.primary import SENTINEL_TIMEOUT_SECONDS, Primary, primary_at

log = structlog.get_logger()

POP_SECONDS = 1
MAX_POPPED = 128
_RESUBSCRIBE_SECONDS = 1
# No queue has an empty name, so a pop from this list never takes a message.
_NO_QUEUE = BROKER_PREFIX


def _sealed(message: dict[str, Any]) -> dict[str, Any]:
    """Celery logs a message's headers, and the assignment in them holds the caller's context."""
    headers = message["headers"]
    headers[ASSIGNMENT_HEADER] = Secret(headers.get(ASSIGNMENT_HEADER))
    return message


# The published stubs leave out the methods that a transport is meant to override.
_RedisChannel: Any = kombu_redis.Channel
_RedisPoller: Any = kombu_redis.MultiChannelPoller


class Channel(_RedisChannel):  # type: ignore[misc]
    # The ledger decides what is run again. Kombu would redeliver a message whose tool is healthy.
    ack_emulation = False
    do_restore = False

    global_keyprefix = BROKER_PREFIX
    priority_steps = [0]  # noqa: RUF012
    socket_timeout = 5

    secret_url: str
    vacancies: Callable[[], int] | None = None
    """How many messages may be taken now. Asked only while no pop is outstanding."""
    from_transport_options = (
        *kombu_redis.Channel.from_transport_options,
        "secret_url",
        "vacancies",
    )

    _subscribe_at = 0.0
    _primary: Primary | None = None
    _connected_to: str | None = None

    _dropped = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """Kombu only pings. A replica answers that, and then refuses to give a worker messages."""
        super().__init__(*args, **kwargs)
        if self.vacancies is not None:
            try:
                self.client.execute_command("LMPOP", 1, _NO_QUEUE, "RIGHT")
            except Exception:
                self.close()
                raise

    def check_connection(self) -> None:
        """Raises to have Celery start afresh, with new connections and a new event loop."""
        if self._dropped:
            raise RedisConnectionError("Redis had stopped answering.")
        # After a failover, the old primary may never hang up.
        if self._primary and self._primary.url() != self._connected_to:
            raise RedisConnectionError(f"The sentinels now name {self._primary.address}.")

    def _on_connection_disconnect(self, connection: Connection) -> None:
        """Kombu would replace only that socket. If a forked child has a copy of the old one, it
        would stay in the event loop, always readable, and the worker would take no more calls.
        """
        clients = (vars(self).get(name) for name in ("client", "subclient"))
        if self.vacancies and any(c and c.connection is connection for c in clients):
            self._dropped = True
        super()._on_connection_disconnect(connection)

    def _connparams(self, asynchronous: bool = False) -> dict[str, Any]:
        """Read the URL as the ledger does. Kombu's way has other options, and trusts any peer."""
        self._primary = primary = primary_at(self.secret_url)
        try:
            self._connected_to = url = self._connected_to or primary.find_blocking()
        except Unavailable as error:
            raise RedisConnectionError(str(error)) from None
        # While this thread waits for a dead primary, it cannot move to the new one.
        timeout = SENTINEL_TIMEOUT_SECONDS if primary.sentinels else self.socket_timeout
        options: dict[str, Any] = {
            "db": 0,
            "socket_connect_timeout": timeout,
            **parse_url(url),
            "socket_timeout": timeout,
            "health_check_interval": self.health_check_interval,
            "protocol": 2,
        }
        self.connection_class = options.get("connection_class", Connection)
        # Kombu wraps the class, to hear of each disconnection.
        return {
            **options,
            "connection_class": super()._connparams(asynchronous)["connection_class"],
        }

    def _brpop_start(self, timeout: float | None = None) -> None:
        if self.vacancies is None:  # Not a worker, but `celery inspect` waiting for replies.
            super()._brpop_start(timeout)
        elif (count := min(self.vacancies(), MAX_POPPED)) > 0:
            queues = self._queue_cycle.consume(len(self.active_queues))
            keys = [BROKER_PREFIX + queue for queue in queues]
            self._in_poll, self._brpop_sent_at = self.client.connection, monotonic()
            self.client.connection.send_command(
                "BLMPOP", POP_SECONDS, len(keys), *keys, "RIGHT", "COUNT", count
            )

    def _brpop_read(self, **options: Any) -> Any:
        if self.vacancies is None:
            return super()._brpop_read(**options)
        self._in_poll = None
        reply = self.client.connection.read_response()
        if reply is None:
            raise Empty
        key, messages = reply
        queue = key.decode().removeprefix(BROKER_PREFIX)
        self._queue_cycle.rotate(queue)
        for message in messages:
            try:
                self.connection._deliver(_sealed(from_json(message)), queue)
            except (ValueError, KeyError, TypeError, AttributeError):
                log.warning("worker.message_unreadable", queue=queue)
        return True

    def _queue_bind(self, exchange: str, routing_key: str, pattern: str, queue: str) -> None:
        """Remote control is pub/sub, and needs no table: writing one fails when Redis is full."""
        if self.typeof(exchange).type == "fanout":
            self._fanout_queues[queue] = (exchange, routing_key)
            self._expires.pop(queue, None)
        else:
            super()._queue_bind(exchange, routing_key, pattern, queue)

    def _size(self, queue: str) -> int:
        """Declaring a queue measures it. Kombu does so in a transaction, refused when full."""
        with self.conn_or_acquire() as client:
            return int(client.llen(queue))

    def _subscribe(self) -> None:
        """By name. Kombu subscribes by pattern, which an ACL must grant letter for letter."""
        channels = [self._get_subscribe_topic(queue) for queue in self.active_fanout_queues]
        if channels and monotonic() >= self._subscribe_at:
            self.subclient.connection.connect()
            self._in_listen = self.subclient.connection
            self.subclient.subscribe(channels)

    def _unsubscribe_from(self, queue: str) -> None:
        if self.subclient.connection and self.subclient.connection.is_connected:
            self.subclient.unsubscribe(self._get_subscribe_topic(queue))

    def _receive_one(self, subscription: PubSub) -> Any:
        """A full Redis 8 refuses to subscribe. Remote control can wait for room; calls cannot."""
        try:
            return super()._receive_one(subscription)
        except OutOfMemoryError:
            self._in_listen, self._subscribe_at = None, monotonic() + _RESUBSCRIBE_SECONDS
            return None

    def close(self) -> None:
        if self.vacancies is not None:
            # A worker closes only a broken connection, on which Kombu would wait for answers.
            self._in_poll = None
            self.auto_delete_queues.clear()
        super().close()


class Poller(_RedisPoller):  # type: ignore[misc]
    def on_poll_start(self) -> None:
        for channel in self._channels:
            channel.check_connection()
        super().on_poll_start()


class Transport(kombu_redis.Transport):
    Channel = Channel
    brpop_timeout = POP_SECONDS

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.cycle = Poller()
