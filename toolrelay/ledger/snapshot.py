"""The catalog at one revision, and which version of each tool a new run gets."""

import itertools
import math
from bisect import bisect
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from ..records import ToolSpec
from .builds.judgement import TRIAL_SHARE

# Multiples of this fill the range from 0 to 1 evenly, however few of them are taken.
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class ServedTool(NamedTuple):
    """A tool, and the live workers that have it."""

    spec: ToolSpec
    workers: int
    slots: int
    """Not counting those of withdrawn builds, or those in the next field."""
    trial_slots: int = 0
    """Those of builds that are on trial, while the older builds have room."""


@dataclass(frozen=True, slots=True, eq=False)
class Snapshot:
    revision: int
    tools: dict[str, ToolSpec]
    """The newest version of each, by name, so that a model's prompt cache is not disturbed."""
    workers: Counter[str]
    """How many live workers offer each tool."""
    _rivals: list[list[ServedTool]] = field(default_factory=list)
    """For each tool that live workers serve in several versions, those, the newest first."""
    _variants: dict[tuple[str, ...], "Snapshot"] = field(default_factory=dict)
    _runs: Iterator[int] = field(default_factory=itertools.count)

    @classmethod
    def of(cls, revision: int, newest_first: Iterable[ServedTool]) -> Self:
        by_name: dict[str, list[ServedTool]] = {}
        for offered in newest_first:
            by_name.setdefault(offered.spec.name, []).append(offered)
        tools = {name: offers[0].spec for name, offers in sorted(by_name.items())}
        workers = Counter({name: sum(o.workers for o in by_name[name]) for name in tools})
        served = ([o for o in offers if o.slots or o.trial_slots] for offers in by_name.values())
        rivals = [offers for offers in served if len({o.spec.version for o in offers}) > 1]
        return cls(revision, tools, +workers, rivals)

    def for_new_run(self, *, has_arguments: bool = False) -> "Snapshot":
        """While several versions of a tool are served, new runs are shared out by their slots.

        Builds that are on trial get a tenth of them.

        A caller who already `has_arguments` wrote them for the newest version. Those calls go
        only to versions with the same parameters.
        """
        if not self._rivals:
            return self
        point = next(self._runs) * _GOLDEN_RATIO % 1
        chosen = [_version_at(point, offers, has_arguments) for offers in self._rivals]
        versions = tuple(spec.version for spec in chosen)
        if versions not in self._variants:
            tools = self.tools | {spec.name: spec for spec in chosen}
            self._variants[versions] = Snapshot(self.revision, tools, self.workers)
        return self._variants[versions]


def _version_at(point: float, offers: list[ServedTool], same_parameters: bool) -> ToolSpec:
    if same_parameters:
        offers = [o for o in offers if o.spec.parameters == offers[0].spec.parameters]
    settled, on_trial = sum(o.slots for o in offers), sum(o.trial_slots for o in offers)
    worth = TRIAL_SHARE / (1 - TRIAL_SHARE) * settled / on_trial if settled and on_trial else 1
    weights = list(itertools.accumulate(o.slots + worth * o.trial_slots for o in offers))
    return offers[bisect(weights, point * weights[-1], hi=len(offers) - 1)].spec
