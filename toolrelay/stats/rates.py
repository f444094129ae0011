"""Telling a real difference between two rates from chance."""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from ..records import FAILURES, SUCCESSES


class Rate(NamedTuple):
    """So many calls went wrong, out of so many."""

    bad: int = 0
    total: int = 0

    @classmethod
    def of(cls, by_status: Mapping[str, int], statuses: Collection[str] = FAILURES) -> "Rate":
        """The share that these statuses have, among them and those of `failure_rate`."""
        bad = sum(by_status.get(status, 0) for status in statuses)
        return cls(bad, sum(by_status.get(s, 0) for s in {*statuses, *FAILURES, *SUCCESSES}))

    @classmethod
    def sum(cls, rates: Iterable["Rate"]) -> "Rate":
        return cls(*map(sum, zip(*rates, strict=True)))

    @property
    def share(self) -> float:
        return self.bad / self.total if self.total else 0

    def without(self, part: "Rate") -> "Rate":
        return Rate(max(self.bad - part.bad, 0), max(self.total - part.total, 0))

    def surprise(self, expected: float) -> float:
        """How much better its own share explains these counts: the log of the likelihood ratio.

        Chance alone gives over 7 about once in 10,000 times, in either direction.
        """
        sides = (self.bad, expected), (self.total - self.bad, 1 - expected)
        return sum(n * math.log(n / self.total / max(p, 1e-9)) for n, p in sides if n > 0)

    def excess_over(self, other: "Rate") -> float:
        """How clearly this rate is higher than the other, on the scale of `surprise`, or else 0."""
        if not other.total or self.share <= other.share:
            return 0
        pooled = Rate.sum([self, other]).share
        return self.surprise(pooled) + other.surprise(pooled)
