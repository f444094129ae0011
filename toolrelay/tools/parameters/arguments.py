"""A call's arguments, once they have been validated."""

from dataclasses import dataclass
from typing import Any

from ...jsontext import dumps


@dataclass(slots=True)
class Arguments:
    """Validated arguments."""

    kwargs: dict[str, Any]
    """As the function takes them."""
    values: dict[str, Any]
    """As JSON that is the same for equal arguments, with the defaults filled in."""

    @property
    def text(self) -> str:
        return dumps(self.values)
