"""`toolrelay serve`: one orchestrator process, from its first check to its last answer."""

import asyncio
import logging
import socket
from contextlib import AsyncExitStack, suppress

import structlog
import uvloop

from toolrelay.config.settings import Settings
from toolrelay.gc_tuning import tune_gc
from toolrelay.interrupts import finishes_uninterrupted
from toolrelay.ledger import Ledger
from toolrelay.redis.errors import Outdated, Unavailable
from toolrelay.redis.signals import Signals
from toolrelay.telemetry.logs import configure_logging
from toolrelay.telemetry.tracing import configure_tracing
from toolrelay.ticks import next_tick

from .alerts.receivers import Receivers, open_receivers
from .engine.background import run_engine
from .http.app import create_app
from .http.auth.keys import Keyring, load_keyring
from .http.auth.webhook_secrets import alert_secret
from .http.server import Server, listen, url_of
from .http.waiting import answering_unavailable
from .providers import Models
from .service.service import Service
from .service.shutdown import Shutdown

log = structlog.get_logger()

_FORMAT_CHECK_SECONDS = 1


def serve(settings: Settings, *, host: str, port: int) -> None:
    """Serve until SIGTERM or SIGINT, then drain. Raises `Outdated` if an upgrade stopped it."""
    configure_logging(settings)
    logging.getLogger("uvicorn.error").setLevel(max(logging.WARNING, logging.root.level))
    configure_tracing("toolrelay-orchestrator")
    keyring = load_keyring(settings)
    with listen(host, port, anywhere=bool(keyring.keys) or settings.allow_anonymous) as listener:
        receivers = open_receivers(settings, url_of(listener), alert_secret(settings))
        uvloop.run(_serve(settings, keyring, receivers, listener))


async def _serve(
    settings: Settings, keyring: Keyring, receivers: Receivers, listener: socket.socket
) -> None:
    signals = Signals(settings)
    shutdown = Shutdown(settings, signals)
    async with AsyncExitStack() as stack:
        models = Models(settings)
        stack.push_async_callback(models.close)
        ledger = await stack.enter_async_context(
            Ledger(settings, wait=True, uses=("store", "database"))
        )
        await ledger.require_durable()
        if await ledger.upgrade.is_due():
            async with answering_unavailable(
                listener, settings, Shutdown(settings, signals), lambda: ledger.upgrade.status
            ):
                if not await finishes_uninterrupted(ledger.upgrade.run()):
                    return
        await ledger.storage.attach()
        await stack.enter_async_context(
            run_engine(settings, ledger, signals, models, keyring.webhook_secrets, receivers.each)
        )
        service = Service(
            settings, ledger, signals, models, shutdown, keyring.webhook_secrets.keys(), receivers
        )
        server = Server(create_app(settings, service, keyring), settings, shutdown)
        tune_gc()
        log.info("server.started", url=url_of(listener), keys=len(keyring.keys))
        outdated = asyncio.create_task(_stop_when_outdated(ledger, server))
        stack.callback(outdated.cancel)
        await server.serve([listener])
    log.info("server.stopped")
    if outdated.done() and not outdated.cancelled():
        raise outdated.result()


async def _stop_when_outdated(ledger: Ledger, server: Server) -> Outdated:
    """After a change of the stored format or of the storage, it could only refuse requests."""
    while True:
        await next_tick(_FORMAT_CHECK_SECONDS)
        try:
            with suppress(Unavailable):
                await ledger.storage.check()
        except Outdated as error:
            server.stop()
            return error
