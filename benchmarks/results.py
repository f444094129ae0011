"""What was measured: the content of the JSON file."""

import statistics
from typing import Self

from pydantic import BaseModel

Samples = list[float]
"""One value for each repeat."""


class Figure(BaseModel):
    name: str
    unit: str
    samples: Samples
    at_least: float | None = None
    at_most: float | None = None

    @classmethod
    def of(
        cls,
        name: str,
        value: float,
        unit: str = "",
        *,
        at_least: float | None = None,
        at_most: float | None = None,
    ) -> Self:
        return cls(name=name, unit=unit, samples=[value], at_least=at_least, at_most=at_most)

    @property
    def met(self) -> bool | None:
        """Judged by the median. None for a figure without a bound."""
        median = statistics.median(self.samples)
        if self.at_least is not None:
            return median >= self.at_least
        return None if self.at_most is None else median <= self.at_most


class Entry(BaseModel):
    """One system in the comparison."""

    name: str
    title: str
    settings: dict[str, float]
    calls_per_second: Samples = []
    alone_p50_ms: Samples = []


class Section(BaseModel):
    """The comparison, or one scenario."""

    title: str
    figures: list[Figure] = []
    entries: list[Entry] = []
    cpu_ms_per_call: dict[str, dict[str, Samples]] = {}
    """By what was being measured, then by process."""
    rss_mb: list[dict[str, float]] = []
    """Over time: each has `seconds`, and a value for each process."""
    versions: dict[str, str] = {}

    def add(self, figure: Figure) -> None:
        """A figure that is here already gains a sample."""
        if earlier := next((f for f in self.figures if f.name == figure.name), None):
            earlier.samples += figure.samples
        else:
            self.figures.append(figure)

    def add_cpu(self, what: str, by_process: dict[str, float]) -> None:
        for process, ms in by_process.items():
            self.cpu_ms_per_call.setdefault(what, {}).setdefault(process, []).append(ms)


class Machine(BaseModel):
    cpu: str
    cores: int
    memory_gb: float
    system: str


class Sitting(BaseModel):
    """A section, with when, where and how it was measured."""

    command: str
    date: str
    commit: str | None
    machine: Machine
    load_average: float
    """Over the minute before the command began."""
    section: Section


class Results(BaseModel):
    sittings: dict[str, Sitting] = {}
