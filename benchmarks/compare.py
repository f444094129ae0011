"""toolrelay and its peers, on the same work in the same sitting."""

import statistics
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from .caller import Caller, caller
from .load import AT_ONCE, Load
from .model_server import ModelServer
from .results import Entry, Figure, Section
from .systems import SYSTEMS, System
from .systems.site import Job, Settings
from .usage import CpuMeter
from .workload import NO_OP, REALISTIC, Workload

_WARM_UP = Load(AT_ONCE, seconds=2)
_PRODUCTION = "toolrelay-production"
_PEERS = ("celery", "temporal", "dbos")


@dataclass(frozen=True)
class Comparison:
    title: str
    workload: Workload
    busy: Load
    alone: Load


COMPARISONS = {
    "compare": Comparison(
        "No-op runs",
        NO_OP,
        busy=Load(AT_ONCE, seconds=5, at_least=2),
        alone=Load(1, seconds=2, at_least=15),
    ),
    "realistic": Comparison(
        "Realistic runs",
        REALISTIC,
        busy=Load(AT_ONCE, seconds=5),
        alone=Load(1, seconds=2, at_least=5),
    ),
}
PLAIN = COMPARISONS["compare"]


def compare(
    model: ModelServer,
    names: Sequence[str],
    *,
    repeats: int,
    size: float,
    changes: Settings,
    comparison: Comparison = PLAIN,
) -> Section:
    section = Section(title=comparison.title)
    for name in names:
        system = SYSTEMS[name]
        settings = {key: changes.get(key, value) for key, value in system.settings.items()}
        section.entries.append(Entry(name=name, title=system.title, settings=settings))
    # The systems take turns, so that a change in the machine's speed falls on all of them. Only
    # one is up at a time, so that none pays for another's polling.
    for repeat in range(1, repeats + 1):
        for entry in section.entries:
            measure_system(SYSTEMS[entry.name], entry, section, model, size, comparison=comparison)
            print(
                f"{entry.name}, {repeat} of {repeats}: {entry.calls_per_second[-1]:.0f} calls/s, "
                f"{entry.alone_p50_ms[-1]:.1f} ms alone",
                file=sys.stderr,
            )
    section.figures = ratios(section.entries)
    return section


def ratios(entries: Sequence[Entry]) -> list[Figure]:
    """toolrelay against each peer, repeat by repeat."""
    by_name = {entry.name: entry for entry in entries}
    pairs = [("toolrelay", peer) for peer in (*_PEERS, "limit")]
    pairs += [(_PRODUCTION, "toolrelay"), (_PRODUCTION, "dbos-fsync")]
    throughput = [
        Figure(
            name=f"Calls/s: {ours.title}, against {peer.title}",
            unit="x",
            samples=_divided(ours.calls_per_second, peer.calls_per_second),
        )
        for our_name, peer_name in pairs
        if (ours := by_name.get(our_name)) and (peer := by_name.get(peer_name))
    ]
    latency = [
        Figure(
            name=f"One run alone, against {peer.title}",
            unit="x",
            samples=_divided(ours.alone_p50_ms, peer.alone_p50_ms),
        )
        for name in _PEERS
        if (ours := by_name.get("toolrelay")) and (peer := by_name.get(name))
    ]
    return throughput + latency


def _divided(ours: list[float], theirs: list[float]) -> list[float]:
    return [a / b for a, b in zip(ours, theirs, strict=True)]


def measure_system(
    system: System,
    entry: Entry,
    section: Section,
    model: ModelServer,
    size: float,
    comparison: Comparison = PLAIN,
) -> None:
    """Add one repeat to `entry`."""
    with ExitStack() as cleanup:
        site = cleanup.enter_context(system.serve(model.url, entry.settings))
        section.versions |= site.versions
        callers, pids = [], {}
        for number in range(int(entry.settings["callers"])):
            address = site.addresses[number % len(site.addresses)]
            job = Job(
                system.module, number, address, model.url, entry.settings, comparison.workload
            )
            callers.append(cleanup.enter_context(caller(job)))
            pids[f"caller {number + 1}" if number else "caller"] = callers[-1].pid
        pids |= {**site.pids, "model": model.pid}

        _apply(_WARM_UP, callers, size)
        meter, began = CpuMeter(pids), time.perf_counter()
        calls = len(_apply(comparison.busy, callers, size)) * comparison.workload.plan().calls
        entry.calls_per_second.append(calls / (time.perf_counter() - began))
        section.add_cpu(entry.title, meter.ms_per_call(calls))
        alone = _apply(comparison.alone, callers[:1], size)
        entry.alone_p50_ms.append(1000 * statistics.median(alone))


def _apply(load: Load, callers: Sequence[Caller], size: float) -> list[float]:
    """Share a load's lanes among the callers, and gather their latencies."""
    load = replace(load, seconds=load.seconds * size, at_least=max(1, round(load.at_least * size)))
    for number, each in enumerate(callers):
        each.begin(replace(load, lanes=len(range(number, load.lanes, len(callers)))))
    return [latency for each in callers for latency in each.latencies()]
