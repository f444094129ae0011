"""What one model's server has refused, so that it is not sent the same again."""

from collections.abc import Hashable, Iterable
from enum import Enum, auto

from cachetools import LRUCache

from ..params import REASONING_PARAMS
from ..records import Adjustment, Adjustments, Prompt
from ..schemas import edition
from ..untrusted import as_json

_MAX_ENTRIES = 16_384
_NOTHING: Adjustments = frozenset()


class Scope(Enum):
    """The requests that a mending holds for."""

    MODEL = auto()
    """Every tenant's. Only for a mending that takes nothing out of a request."""
    TENANT = auto()
    """This and the rest are one tenant's, since a caller can bring about any refusal."""
    PARAMS = auto()
    """Those with the same `model_params`."""
    REASONING = auto()
    """Those with the same reasoning settings: many models refuse more while they reason."""
    STRICT_TOOLS = auto()
    """Those with the same strict tools, since the limits are on all of them together."""
    CONVERSATION = auto()
    REQUEST = auto()


class Memory:
    def __init__(self) -> None:
        self._learnt: LRUCache[Hashable, Adjustments] = LRUCache(_MAX_ENTRIES)
        self._scopes: set[Scope] = set()

    def recall(self, prompt: Prompt) -> Adjustments:
        if not self._scopes:
            return _NOTHING
        known = _NOTHING.union(*(self._learnt.get(_key(s, prompt), ()) for s in self._scopes))
        if editions := Adjustment.SCHEMA_IN_WORDS.subjects(known):
            # The run's trace lists its adjustments, and must not name the tools of others.
            others = editions.difference(map(edition, prompt.tools))
            known = known.difference(map(Adjustment.SCHEMA_IN_WORDS.of, others))
        return known

    def learn(self, scope: Scope, prompt: Prompt, adjustments: Iterable[str]) -> None:
        if scope is not Scope.REQUEST:
            key = _key(scope, prompt)
            self._learnt[key] = self._learnt.get(key, _NOTHING).union(adjustments)
            self._scopes.add(scope)

    def forget(self, scope: Scope, prompt: Prompt, adjustment: str) -> None:
        if (key := _key(scope, prompt)) in self._learnt:
            self._learnt[key] -= {adjustment}


def _key(scope: Scope, prompt: Prompt) -> Hashable:
    return scope if scope is Scope.MODEL else (scope, prompt.tenant, _likeness(scope, prompt))


def _likeness(scope: Scope, prompt: Prompt) -> Hashable:
    match scope:
        case Scope.PARAMS:
            return hash(as_json(prompt.params))
        case Scope.REASONING:
            return hash(as_json([prompt.params.get(name) for name in REASONING_PARAMS]))
        case Scope.STRICT_TOOLS:
            return hash(tuple(edition(tool) for tool in prompt.tools if tool.strict))
        case Scope.CONVERSATION:
            return prompt.conversation
    return None
