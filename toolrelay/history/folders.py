"""Deleting the folders of the store that nothing uses any more. See lua/store/folders.lua."""

from collections.abc import Sequence
from typing import NamedTuple

from ..redis.replies import Script
from ..redis.scripts import Scripts, ms
from ..store.base import Store
from ..store.storage import Storage
from .finder import History

_BATCH = 1000


class _Unused(NamedTuple):
    name: str
    held_until: str


class _Found(NamedTuple):
    unused: list[_Unused]
    """Their holds have ended, and no run in Redis uses them."""
    condemned: list[str]


_FIND_UNUSED_FOLDERS = Script("find_unused_folders", _Found)
_CONDEMN_FOLDERS = Script("condemn_folders", list[str])


class Folders:
    def __init__(
        self, scripts: Scripts, storage: Storage, store: Store | None, history: History
    ) -> None:
        self._scripts = scripts
        self._storage = storage
        self._store = store
        self._history = history

    async def reconsider(self, folders: Sequence[str]) -> None:
        """An archived run that used these is being deleted. They are looked at a lease from now."""
        lease = ms(self._scripts.settings.lease_seconds)
        for start in range(0, len(folders), _BATCH):
            some = folders[start : start + _BATCH]
            await self._scripts.run("hold_folders", folders=some, milliseconds=lease)

    async def delete_unused(self) -> bool:
        """One batch. False if there was nothing to look at."""
        # Redis is asked first, since a run is in the archive before it leaves Redis.
        unused, condemned = await self._scripts.run(_FIND_UNUSED_FOLDERS)
        if unused:
            used = await self._history.archive.folders_in_use([name for name, _ in unused])
            found = [[name, held_until, name in used] for name, held_until in unused]
            condemned += await self._scripts.run(_CONDEMN_FOLDERS, folders=found)
        for folder in condemned:
            if self._store and await self._storage.is_in_use_now("store"):
                await self._store.delete(folder)
            await self._scripts.run("forget_folder", folder=folder)
        return bool(unused or condemned)
