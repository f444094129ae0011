"""`toolrelay migrate`."""

from ...config.settings import Settings
from .. import Ledger


async def adopt(
    settings: Settings, *, wait: bool = False, take_over: bool = False
) -> dict[str, str]:
    """Have the ledger use the store and the database that are set. Gives their addresses.

    A ledger of an earlier format is upgraded first. `wait` allows its old workers any time to go.
    `take_over` allows a database that belonged with another Redis.
    """
    async with Ledger(settings, uses=("store", "database")) as ledger:
        await (ledger.upgrade.run() if wait else ledger.upgrade.run_if_stopped())
        backings = {kind: it for kind, it in ledger.storage.configured.items() if it}
        for backing in backings.values():  # So that it takes up both or neither.
            await backing.identify(create=False)
        await ledger.storage.check(adopt=True, take_over=take_over)
        return {kind: backing.address for kind, backing in backings.items()}
