"""toolrelay alone, at size: one scenario for each target that names no peer."""

import sys
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

import uvloop

from ..model_server import ModelServer
from ..results import Section
from . import footprint, speed, tenfold
from .rig import Trial


@dataclass(frozen=True)
class Scenario:
    title: str
    run: Callable[[Trial], Coroutine[Any, Any, None]]
    timed: bool = True
    """Times are repeated. Counts of bytes, commands and connections are taken once."""


SCENARIOS = {
    "workers": Scenario("Slow plain tools on 1 to 8 workers", speed.workers),
    "async-calls": Scenario("Long async calls on one worker, with fsync", speed.async_calls),
    "many-async-calls": Scenario(
        "50,000 async calls at once on one worker", footprint.many_async_calls, timed=False
    ),
    "batches": Scenario("A model with a fixed cost, with and without batches", speed.batches),
    "isolation": Scenario("A fast tool beside a backlog", speed.isolation),
    "waiting": Scenario("Runs waiting on tools", footprint.waiting, timed=False),
    "streams": Scenario("Open event streams", footprint.streams, timed=False),
    "backlog": Scenario("Ten times the backlog", tenfold.backlog),
    "stored": Scenario("Ten times the stored runs", tenfold.stored),
    "tools": Scenario("Ten times the tools", tenfold.tools),
    "long-run": Scenario("A run of 100 iterations", footprint.long_run, timed=False),
    "soak": Scenario("Steady load, with fsync", footprint.soak, timed=False),
}


def measure(model: ModelServer, name: str, *, repeats: int, size: float) -> Section:
    scenario = SCENARIOS[name]
    section = Section(title=scenario.title)
    repeats = repeats if scenario.timed else 1
    for repeat in range(1, repeats + 1):
        print(f"{name}, {repeat} of {repeats}", file=sys.stderr)
        uvloop.run(scenario.run(Trial(model, size, section)))
    return section
