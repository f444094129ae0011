"""Today's toolrelay against another installation of it, such as the last release.

A machine's speed can swing by a third within seconds. So both installations stay up, and get
short bursts of the same load in random order. The CPU time of each one's processes is divided by
that of the caller and the model, which are the same for both and swing with the machine.
"""

import random
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .caller import Caller, caller
from .compare import COMPARISONS, Comparison
from .fleet import TODAY, Fleet
from .load import AT_ONCE, Load
from .model_server import ModelServer
from .results import Figure, Section
from .systems import SYSTEMS
from .systems.site import Job
from .usage import CpuMeter, Pids, pss_mb
from .workload import Workload

_BURST_SECONDS = 2.5
_ALONE_SECONDS = 0.5
# Ended runs are archived two seconds later, and that work belongs to their burst.
_SETTLE_SECONDS = 3


class _Burst(NamedTuple):
    calls: int
    seconds: float
    yardstick_ms: float
    """The CPU time of the caller and the model, for each call."""


@dataclass(frozen=True)
class _Side:
    caller: Caller
    pids: Pids
    model: ModelServer
    workload: Workload

    def burst(self, seconds: float) -> _Burst:
        meter = CpuMeter({"caller": self.caller.pid, "model": self.model.pid})
        began = time.perf_counter()
        self.caller.begin(Load(AT_ONCE, seconds))
        calls = len(self.caller.latencies()) * self.workload.plan().calls
        return _Burst(calls, time.perf_counter() - began, sum(meter.ms_per_call(calls).values()))

    def alone(self, seconds: float) -> float:
        self.caller.begin(Load(1, seconds, at_least=3))
        return statistics.median(self.caller.latencies())


def against(model: ModelServer, python: Path, *, repeats: int, size: float) -> Section:
    """Every ratio is today's figure divided by the other installation's."""
    section = Section(title="Against the release")
    for comparison in COMPARISONS.values():
        with ExitStack() as cleanup:
            sides = {
                name: cleanup.enter_context(_side(each, model, comparison.workload))
                for name, each in (("today", TODAY), ("released", python))
            }
            for side in sides.values():
                side.burst(_BURST_SECONDS * size)
            time.sleep(_SETTLE_SECONDS)
            for repeat in range(1, repeats + 1):
                _measure_pair(sides, comparison, section, size)
                print(f"{comparison.title}, {repeat} of {repeats}", file=sys.stderr)
            for repeat in range(repeats):
                order = sorted(sides, reverse=bool(repeat % 2))
                took = {name: sides[name].alone(_ALONE_SECONDS * size) for name in order}
                _add_ratio(section, f"{comparison.title}: one run alone", took)
            for process in ("orchestrator", "worker"):
                memory = {name: pss_mb(side.pids[process]) for name, side in sides.items()}
                _add_ratio(section, f"{comparison.title}: memory of the {process}", memory)
    return section


def _measure_pair(
    sides: dict[str, _Side], comparison: Comparison, section: Section, size: float
) -> None:
    meters = {name: CpuMeter(side.pids) for name, side in sides.items()}
    order = random.sample(list(sides), len(sides))
    bursts = {}
    for name in order:
        bursts[name] = sides[name].burst(_BURST_SECONDS * size)
        time.sleep(_SETTLE_SECONDS)
    cpu = {name: meters[name].ms_per_call(burst.calls) for name, burst in bursts.items()}

    title = comparison.title
    for name, by_process in cpu.items():
        section.add_cpu(f"{title}, {name}", by_process)
        by_process["all three"] = sum(by_process.values())
    for process in cpu["today"]:
        weighed = {name: cpu[name][process] / bursts[name].yardstick_ms for name in sides}
        _add_ratio(section, f"{title}: CPU for a call, {process}", weighed)
    rates = {name: burst.calls / burst.seconds for name, burst in bursts.items()}
    _add_ratio(section, f"{title}: calls a second", rates)


def _add_ratio(section: Section, name: str, values: dict[str, float]) -> None:
    section.add(Figure.of(name, values["today"] / values["released"], "x"))


@contextmanager
def _side(python: Path, model: ModelServer, workload: Workload) -> Iterator[_Side]:
    system = SYSTEMS["toolrelay"]
    with Fleet(python) as fleet:
        orchestrator = fleet.orchestrator(model.url)
        modules = (f"{__package__}.tools", f"{__package__}.unused_tools")
        worker = fleet.worker(*modules, "--queues=default")
        pids = {
            "orchestrator": orchestrator.child.pid,
            "worker": worker.pid,
            "redis": fleet.redis.pid,
        }
        job = Job(system.module, 0, orchestrator.url, model.url, system.settings, workload)
        with caller(job) as its_caller:
            yield _Side(its_caller, pids, model, workload)
