"""The tools that a run offers in every request. Each list is stored once, under its digest."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from cachetools import LRUCache
from pydantic import TypeAdapter

from ..history.finder import History
from ..jsontext import digest
from ..records import ToolSpec
from ..redis.replies import Script
from ..redis.scripts import Scripts

_REMEMBERED = 64
_SPECS = TypeAdapter(list[ToolSpec])


@dataclass(frozen=True, eq=False)
class Toolset:
    tools: Mapping[str, ToolSpec]

    @cached_property
    def text(self) -> str:
        return _SPECS.dump_json(list(self.tools.values())).decode()

    @cached_property
    def digest(self) -> str:
        return digest(self.text)


class _Stored(NamedTuple):
    text: str | None


_READ_TOOLSET = Script("read_toolset", _Stored)


class Toolsets:
    def __init__(self, scripts: Scripts, history: History) -> None:
        self._scripts = scripts
        self._history = history
        self._known: LRUCache[str, Toolset] = LRUCache(_REMEMBERED)

    async def read(self, key: str) -> Toolset | None:
        """None if it is gone, as after an eviction."""
        if (toolset := self._known.get(key)) is None:
            [text] = await self._scripts.run(_READ_TOOLSET, digest=key)
            if text is None:
                [text] = await self._history.archive.ask(_READ_TOOLSET, digest=key)
            if text is None:
                return None
            toolset = Toolset({spec.name: spec for spec in _SPECS.validate_json(text)})
            self._known[key] = toolset
        return toolset
