"""Reading the counters that stats/stats.lua keeps."""

import math
from collections import Counter
from dataclasses import dataclass

from ..records import FAILURES, SUCCESSES, ToolStats

# Bucket n holds times up to 2 ** (n / 4) ms, so a percentile is within 9% of the truth.
_BUCKETS_PER_DOUBLING = 4


@dataclass(frozen=True, slots=True)
class Histogram:
    buckets: dict[int, int]
    sum_ms: int

    @property
    def count(self) -> int:
        return sum(self.buckets.values())

    def by_doubling(self, doublings: int) -> list[int]:
        """How many took up to 1 ms, 1 to 2 ms, 2 to 4 ms and so on, and last, longer."""
        counts = [0] * (doublings + 1)
        for bucket, count in self.buckets.items():
            counts[min(math.ceil(bucket / _BUCKETS_PER_DOUBLING), doublings)] += count
        return counts

    def percentile(self, share: float) -> float | None:
        wanted, seen = share * self.count, 0
        for bucket, count in sorted(self.buckets.items()):
            seen += count
            if seen >= wanted:
                return round(math.exp2(max(bucket - 0.5, 0) / _BUCKETS_PER_DOUBLING), 1)
        return None


@dataclass(frozen=True, slots=True)
class Counters:
    """Named counts. A family of them shares a prefix, as in `status:failed`."""

    values: Counter[str]

    @classmethod
    def parse(cls, fields: dict[str, str]) -> "Counters":
        counts = {name: int(value) for name, value in fields.items() if value.isdecimal()}
        counts.pop("at", None)
        return cls(Counter(counts))

    def __add__(self, more: "Counters") -> "Counters":
        return Counters(self.values + more.values)

    def __sub__(self, earlier: "Counters") -> "Counters":
        return Counters(self.values - earlier.values)

    def family(self, prefix: str) -> dict[str, int]:
        named = ((name.partition(":"), count) for name, count in self.values.most_common())
        return {member: count for (family, _, member), count in named if family == prefix}

    def histogram(self, prefix: str) -> Histogram:
        buckets = {int(bucket): count for bucket, count in self.family(prefix).items()}
        return Histogram(buckets, self.values[f"{prefix}_ms"])

    def tool_stats(self, name: str) -> ToolStats:
        by_status = self.family("status")
        failures = sum(by_status.get(status, 0) for status in FAILURES)
        judged = failures + sum(by_status.get(status, 0) for status in SUCCESSES)
        duration, wait = self.histogram("duration"), self.histogram("wait")
        sizes = dict(sorted(self.histogram("batch").buckets.items()))
        return ToolStats(
            name=name,
            calls=sum(by_status.values()) + self.values["cached"],
            by_status=by_status,
            by_error=self.family("error"),
            failures=failures,
            failure_rate=failures / judged if judged else None,
            retries=self.values["retries"],
            deduplicated=self.values["deduplicated"],
            cached=self.values["cached"],
            batch_sizes=sizes,
            mean_batch_size=round(self.values["batched"] / sum(sizes.values()), 1)
            if sizes
            else None,
            p50_ms=duration.percentile(0.5),
            p95_ms=duration.percentile(0.95),
            p99_ms=duration.percentile(0.99),
            queue_p50_ms=wait.percentile(0.5),
            queue_p95_ms=wait.percentile(0.95),
            queue_p99_ms=wait.percentile(0.99),
        )
