"""Results as rows of text, for a terminal and for Markdown."""

import statistics
from collections.abc import Iterable, Sequence

from .results import Entry, Figure, Samples, Section

Table = list[list[str]]
"""The first row is the heading."""

_TIMES = "\N{MULTIPLICATION SIGN}"


def number(value: float) -> str:
    """Three significant digits, or a whole number."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 3) + 0:.3g}"


def _with_unit(value: float, unit: str) -> str:
    joined = {"x": _TIMES, "%": "%", "": ""}
    return number(value) + joined.get(unit, f" {unit}")


def _spread(samples: Samples, unit: str = "") -> str:
    median = _with_unit(statistics.median(samples), unit)
    if len(samples) == 1:
        return median
    return f"{median} ({number(min(samples))} to {number(max(samples))})"


def entry_table(entries: Iterable[Entry]) -> Table:
    return [
        ["System", "Calls/s", "One run alone, p50", "Settings"],
        *(
            [
                entry.title,
                _spread(entry.calls_per_second),
                _spread(entry.alone_p50_ms, "ms"),
                " ".join(f"{name}={value:g}" for name, value in entry.settings.items()),
            ]
            for entry in entries
        ),
    ]


def figure_table(figures: Sequence[Figure], *, bounds: bool) -> Table:
    rows = [["Measure", "Measured"], *([f.name, _spread(f.samples, f.unit)] for f in figures)]
    if bounds and any(figure.met is not None for figure in figures):
        rows[0] += ["Bound", "Within it"]
        for row, figure in zip(rows[1:], figures, strict=True):
            row += [_bound(figure), {True: "yes", False: "NO", None: ""}[figure.met]]
    return rows


def _bound(figure: Figure) -> str:
    signs = (("≥", figure.at_least), ("≤", figure.at_most))
    return "".join(f"{s} {_with_unit(v, figure.unit)}" for s, v in signs if v is not None)


def cpu_table(section: Section) -> Table:
    rows = [["CPU for each call", "In all", "By process"]]
    for what, processes in section.cpu_ms_per_call.items():
        medians = {name: statistics.median(samples) for name, samples in processes.items()}
        parts = ", ".join(f"{name} {ms:.3f}" for name, ms in medians.items())
        rows.append([what, _with_unit(sum(medians.values()), "ms"), parts])
    return rows


def rss_table(samples: Sequence[dict[str, float]]) -> Table:
    names = [name for name in samples[0] if name != "seconds"]
    shown = [samples[round(fifth * (len(samples) - 1) / 5)] for fifth in range(6)]
    return [
        ["RSS, MB, after", *(f"{sample['seconds']:.0f} s" for sample in shown)],
        *([name, *(f"{sample[name]:.1f}" for sample in shown)] for name in names),
    ]


def tables_of(section: Section, *, cpu: bool, bounds: bool = False) -> list[Table]:
    tables = [entry_table(section.entries), figure_table(section.figures, bounds=bounds)]
    if section.rss_mb:
        tables.append(rss_table(section.rss_mb))
    if cpu:
        tables.append(cpu_table(section))
    return [table for table in tables if len(table) > 1]


def as_text(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)


def as_markdown(table: Table) -> str:
    heading, *rows = (f"| {' | '.join(row)} |" for row in table)
    return "\n".join([heading, "|---" * len(table[0]) + "|", *rows])
