"""Putting results into the marked region of benchmarks/results.md, and its chart."""

from collections.abc import Iterator
from pathlib import Path

from .chart import chart
from .compare import COMPARISONS
from .results import Results
from .scale import SCENARIOS
from .strain import STRAINS
from .tables import as_markdown, tables_of
from .workload import BenchmarkError

BEGIN = "<!-- Begin results: `python -m benchmarks report` writes this region. -->"
END = "<!-- End results. -->"
_CHART = "images/comparison.svg"


def write_report(results: Results, page: Path) -> None:
    before, begin, rest = page.read_text(encoding="utf-8").partition(BEGIN)
    _, end, after = rest.partition(END)
    if not (begin and end):
        raise BenchmarkError(f"{page} needs a line {BEGIN} and, after it, a line {END}")
    if comparison := results.sittings.get("compare"):
        image = page.parent / _CHART
        image.parent.mkdir(exist_ok=True)
        image.write_text(chart(comparison.section.entries), encoding="utf-8")
    region = "\n\n".join([begin, *_blocks(results), end])
    page.write_text(before + region + after, encoding="utf-8")


def _blocks(results: Results) -> Iterator[str]:
    places: dict[str, list[str]] = {}
    versions: set[tuple[str, str]] = set()
    for name in (*COMPARISONS, *SCENARIOS, *STRAINS):
        if (sitting := results.sittings.get(name)) is None:
            continue
        section, machine = sitting.section, sitting.machine
        yield f"## {section.title}"
        yield f"`{sitting.command}`"
        if name == "compare":
            yield f"![Calls a second, and the time of one run alone, for each system]({_CHART})"
        yield from map(as_markdown, tables_of(section, cpu=bool(section.entries)))
        place = (
            f"{machine.cpu}, {machine.cores} cores for everything, {machine.memory_gb:g} GiB, "
            f"{machine.system}; {sitting.date}"
        )
        places.setdefault(place, []).append(name)
        versions |= section.versions.items()

    yield "## Hardware and versions"
    for place, names in places.items():
        yield f"{place}." if len(places) == 1 else f"{place}: `{'`, `'.join(names)}`."
    yield ", ".join(f"{name} {version}" for name, version in sorted(versions)) + "."
