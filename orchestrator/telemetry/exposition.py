"""Prometheus's text format.

prometheus-client takes over a second to write the series of 2,000 tools, and cannot pause on the
way. Here a family's lines are made as they are read, so the reader decides when to pause.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate

from toolrelay.stats.counters import Counters

Lines = Iterator[str]
"""Each item is one line or a few, with their line ends."""

_DOUBLINGS = 23
"""Bounds from 1 ms to 70 minutes. The ledger's counts are exact at each of them."""
_BOUNDS = [*(str(2**n / 1000) for n in range(_DOUBLINGS)), "+Inf"]
_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})


def gauge(name: str, text: str, values: float | Iterable[tuple[Mapping[str, str], float]]) -> Lines:
    """`values` is one number, or each series' labels with its number."""
    return _family(f"toolrelay_{name}", "gauge", text, values)


def counter(
    name: str, text: str, values: float | Iterable[tuple[Mapping[str, str], float]]
) -> Lines:
    return _family(f"toolrelay_{name}_total", "counter", text, values)


def histogram(
    name: str, text: str, label: str, owners: Mapping[str, Counters], prefix: str
) -> Lines:
    """The times that each owner has counted under `prefix`."""
    name = f"toolrelay_{name}_seconds"
    yield _header(name, "histogram", text)
    for owner, counts in owners.items():
        times, own = counts.histogram(prefix), _labels({label: owner})
        at_most = accumulate(times.by_doubling(_DOUBLINGS))
        yield "".join(
            f'{name}_bucket{{le="{bound}",{own}}} {count}.0\n'
            for bound, count in zip(_BOUNDS, at_most, strict=True)
        )
        yield f"{name}_count{{{own}}} {times.count}.0\n{name}_sum{{{own}}} {times.sum_ms / 1000}\n"


def _family(
    name: str, kind: str, text: str, values: float | Iterable[tuple[Mapping[str, str], float]]
) -> Lines:
    yield _header(name, kind, text)
    if isinstance(values, int | float):
        yield f"{name} {float(values)}\n"
    else:
        for labels, value in values:
            yield f"{name}{{{_labels(labels)}}} {float(value)}\n"


def _header(name: str, kind: str, text: str) -> str:
    return f"# HELP {name} {text}\n# TYPE {name} {kind}\n"


def _labels(labels: Mapping[str, str]) -> str:
    return ",".join(f'{name}="{labels[name].translate(_ESCAPES)}"' for name in sorted(labels))
