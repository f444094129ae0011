"""Whether a build is withdrawn, becomes active, or stays as it is. Pure functions on counts.

The test is a one-sided likelihood ratio, tool by tool and over all tools. The difference must also
hold between attempts of the same moment, and of the same customer. If the older builds start to
fail within their next 30 attempts, the new one had only met an outage first, and goes back on
trial. Where the new build changes a tool's version, it is new runs that are shared out, and not
calls.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...display import percentage
from ...records import BuildState

TRIAL_SHARE = 0.1
TRIAL_ATTEMPTS = 100
TRIAL_SECONDS = 300

_THRESHOLD = 6.5
"""Of the log likelihood ratio. The test is repeated after every attempt, so it is far stricter than
the 2.7 that means p < 0.01 for a single test."""
_SECOND_THRESHOLD = 4.5
"""For a test that only confirms or undoes that one."""
_FEWEST_FAILURES = 3
_ASSUMED_CLEAN = 10
# With enough attempts any difference is significant, and a small one is no reason to roll back.
_WORSE_BY_FACTOR, _WORSE_BY_POINTS = 1.2, 0.02


class Counts(NamedTuple):
    """A build's attempts at one tool, and those of the older builds over the same time."""

    attempts: int
    failures: int
    older_attempts: int
    older_failures: int

    def without(self, part: "Counts") -> "Counts":
        return Counts(*(whole - some for whole, some in zip(self, part, strict=True)))


class Comparison(NamedTuple):
    tool: str
    counts: Counts
    customers: Sequence[Counts] = ()
    """The parts of `counts` that some customers' calls make up."""
    periods: Sequence[Counts] = ()
    """Its latest parts, each of a short time."""
    after: tuple[int, int] = (0, 0)
    """The older builds' first attempts after the build was withdrawn, and their failures."""


class Verdict(NamedTuple):
    state: BuildState
    reason: str
    tool: str | None = None


def judge(
    state: BuildState,
    comparisons: Sequence[Comparison],
    *,
    attempts: int,
    seconds: float,
    all_ejected: Sequence[str] = (),
) -> Verdict | None:
    """The new state of a build that runs beside an older one, or None if it keeps its state.

    Args:
        attempts: How many it has made beside the older builds.
        seconds: For how long it has been in its state.
        all_ejected: The tools for which all its workers are ejected.
    """
    if state == BuildState.WITHDRAWN:
        return next(filter(None, map(_undo_withdrawal, comparisons)), None)
    if worst := find_regression(comparisons):
        own, older = _rates(worst.counts)
        reason = f"It failed {own} at {worst.tool}, while older builds failed {older}."
        return Verdict(BuildState.WITHDRAWN, reason, worst.tool)
    if all_ejected:
        tool = min(all_ejected)
        counts = next((c.counts for c in comparisons if c.tool == tool), Counts(0, 0, 0, 0))
        own, older = _rates(counts)
        reason = (
            f"All its workers were ejected for {tool}. It failed {own}, and older builds {older}."
        )
        return Verdict(BuildState.WITHDRAWN, reason, tool)
    if state == BuildState.TRIAL and (attempts >= TRIAL_ATTEMPTS or seconds >= TRIAL_SECONDS):
        return Verdict(BuildState.ACTIVE, f"It passed its trial. {describe(comparisons)}")
    return None


def _undo_withdrawal(comparison: Comparison) -> Verdict | None:
    """If the older builds started to fail too, the build was only the first to meet an outage."""
    attempts, failures = comparison.after
    _, _, before, failed_before = comparison.counts
    change = Counts(attempts, failures, before + _ASSUMED_CLEAN, failed_before)
    if failures < _FEWEST_FAILURES or _evidence([change]) < _SECOND_THRESHOLD:
        return None
    return Verdict(
        BuildState.TRIAL,
        f"It was withdrawn, but older builds then failed {failures} of {attempts} attempts at "
        f"{comparison.tool} too.",
    )


def describe(comparisons: Sequence[Comparison]) -> str:
    """The counts of all the tools that the build has run, as a sentence."""
    if not (tried := [each.counts for each in comparisons if each.counts.attempts]):
        return "It has no attempts to compare with older builds'."
    own, older = _rates(Counts(*map(sum, zip(*tried, strict=True))))
    return f"It failed {own}, and older builds {older}."


def find_regression(comparisons: Sequence[Comparison]) -> Comparison | None:
    """The tool that shows it best, if the build fails significantly more than the older ones."""
    shared = [each for each in comparisons if each.counts.attempts and each.counts.older_attempts]
    worse = [each for each in shared if _is_worse(each.counts)]
    if sum(each.counts.failures for each in worse) < _FEWEST_FAILURES:
        return None
    worst = max(worse, key=lambda each: _signed_root(each.counts))
    # Each tool that fails at all is another chance of a false alarm.
    chances = sum(each.counts.failures > 0 for each in shared)
    alone = _evidence([worst.counts]) - math.log(chances)
    if alone >= _THRESHOLD and worst.counts.failures >= _FEWEST_FAILURES:
        suspects = [worst]
    elif _evidence([each.counts for each in shared]) >= _THRESHOLD:
        suspects = shared
    else:
        return None
    # When a tool fails for a while, the build that had most of the calls then would look worse.
    periods = [period for each in suspects for period in each.periods or [each.counts]]
    if _evidence(periods) < _SECOND_THRESHOLD:
        return None
    return None if _is_one_customers_input(suspects) else worst


def _is_one_customers_input(comparisons: Sequence[Comparison]) -> bool:
    """Whether the difference is only in who got the calls of the customer who fails most."""
    own, rest = [], []
    for each in comparisons:
        top = max(each.customers, key=lambda part: part.failures, default=Counts(0, 0, 0, 0))
        own.append(top)
        rest.append(each.counts.without(top))
    return _evidence(own + rest) < _THRESHOLD / 2


def _is_worse(counts: Counts) -> bool:
    older_rate = counts.older_failures / counts.older_attempts
    return counts.failures / counts.attempts > _WORSE_BY_FACTOR * older_rate + _WORSE_BY_POINTS


def _evidence(groups: Sequence[Counts]) -> float:
    """The one-sided log likelihood ratio of "it fails more" to "it fails as much".

    Each group is compared only within itself, and they are combined by Stouffer's method.
    """
    weighted = variance = 0.0
    for counts in groups:
        if counts.attempts and counts.older_attempts:
            total = counts.attempts + counts.older_attempts
            rate = (counts.failures + counts.older_failures) / total
            weight = rate * (1 - rate) * counts.attempts * counts.older_attempts / total
            weighted += math.sqrt(weight) * _signed_root(counts)
            variance += weight
    return weighted**2 / variance / 2 if weighted > 0 else 0.0


def _signed_root(counts: Counts) -> float:
    """About normal where the builds are equal, and positive where this one fails more."""
    attempts, failures, older_attempts, older_failures = counts
    ratio = (
        _log_likelihood(attempts, failures)
        + _log_likelihood(older_attempts, older_failures)
        - _log_likelihood(attempts + older_attempts, failures + older_failures)
    )
    sign = failures * older_attempts - older_failures * attempts
    return math.copysign(math.sqrt(2 * max(ratio, 0)), sign)


def _log_likelihood(attempts: int, failures: int) -> float:
    return sum(part * math.log(part / attempts) for part in (failures, attempts - failures) if part)


def _rates(counts: Counts) -> tuple[str, str]:
    def rate(failures: int, attempts: int, noun: str) -> str:
        share = f" ({percentage(failures / attempts)})" if failures else ""
        return f"{failures:,} of {attempts:,}{noun}{share}"

    noun = " attempt" if counts.attempts == 1 else " attempts"
    return rate(counts.failures, counts.attempts, noun), rate(
        counts.older_failures, counts.older_attempts, ""
    )
