"""Today's toolrelay against another installation of it, such as the last release."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from .compare import measure_system
from .fleet import TODAY, Fleet
from .model_server import ModelServer
from .results import Entry, Figure, Section
from .systems import SYSTEMS
from .systems.site import Settings, Site


def against(model: ModelServer, python: Path, *, repeats: int, size: float) -> Section:
    """Both get the comparison's work from the same callers, model and Redis settings."""
    template = SYSTEMS["toolrelay"]
    pythons = {"today": TODAY, "released": python}
    today, released = (Entry(name=n, title=n, settings=dict(template.settings)) for n in pythons)
    section = Section(title="Against the release", entries=[today, released])
    for repeat in range(1, repeats + 1):
        # Each goes first as often as the other, so that a drift in the machine favours neither.
        for entry in (today, released) if repeat % 2 else (released, today):
            system = replace(template, serve=partial(_serve, pythons[entry.name]))
            memory = measure_system(system, entry, section, model, size, ("worker", "orchestrator"))
            for process, megabytes in memory.items():
                name = f"PSS of the {process} and its children after the load, {entry.title}"
                section.add(Figure.of(name, megabytes, "MB"))
            rate = entry.calls_per_second[-1]
            print(f"{entry.name}, {repeat} of {repeats}: {rate:.0f} calls/s", file=sys.stderr)
        ratio = today.calls_per_second[-1] / released.calls_per_second[-1]
        section.add(Figure.of("Calls/s, today against released", ratio, "x"))
        ours, theirs = (section.cpu_ms_per_call[name]["redis"][-1] for name in pythons)
        name = "Redis's CPU for each call, today against released"
        section.add(Figure.of(name, ours / theirs, "x"))
    section.figures.sort(key=lambda figure: figure.name)
    return section


@contextmanager
def _serve(python: Path, model_url: str, _: Settings) -> Iterator[Site]:
    with Fleet(python) as fleet:
        orchestrator = fleet.orchestrator(model_url)
        worker = fleet.worker(f"{__package__}.tools", "--queues=default")
        pids = {"orchestrator": orchestrator.child.pid, "worker": worker.pid}
        yield Site([orchestrator.url], pids | {"redis": fleet.redis.pid})
