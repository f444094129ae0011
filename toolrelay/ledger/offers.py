"""An offer is a list of tools, in the form that catalog.lua stores: each text by its digest."""

from collections.abc import Sequence

from ..jsontext import digest, dumps
from ..records import ToolSpec


class Offers:
    """Collects offers to send. They share the definitions that they have in common."""

    def __init__(self) -> None:
        self.texts: dict[str, dict[str, str]] = {"offers": {}, "definitions": {}}

    def add(self, specs: Sequence[ToolSpec]) -> str:
        """Gives the offer's digest."""
        tools = {
            f"{spec.name}@{spec.version}": self._keep("definitions", spec.model_dump_json())
            for spec in sorted(specs, key=lambda spec: spec.name)
        }
        return self._keep("offers", dumps(tools))

    def _keep(self, kind: str, text: str) -> str:
        self.texts[kind][key := digest(text)] = text
        return key
