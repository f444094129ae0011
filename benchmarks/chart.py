"""The comparison as an SVG."""

import statistics
from collections.abc import Iterator, Sequence
from html import escape

from .results import Entry, Samples
from .tables import number

_WIDTH, _LABELS, _PANEL, _BAR = 880, 230, 325, 250
_TOP, _ROW = 58, 32

# It has its own background, so it stays readable where the page's theme is not the system's.
_STYLE = """
text { font: 14px system-ui, sans-serif; fill: #1f2328 }
.heading { font-weight: 600 } .note { font-size: 12px; fill: #59636e }
.page { fill: #fff } .ours { fill: #0969da } .peer { fill: #8c959f } line { stroke: #1f2328 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .note { fill: #9198a1 } line { stroke: #f0f6fc }
  .page { fill: #0d1117 } .ours { fill: #4493f8 } .peer { fill: #656c76 }
}
"""


def chart(entries: Sequence[Entry]) -> str:
    height = _TOP + _ROW * len(entries) + 30
    rates = [entry.calls_per_second for entry in entries]
    latencies = [entry.alone_p50_ms for entry in entries]
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" '
        f'width="{_WIDTH}" role="img">',
        "<title>Calls a second, and the time of one run alone, for each system</title>",
        f"<style>{_STYLE}</style>",
        f'<rect class="page" width="{_WIDTH}" height="{height}" rx="6"/>',
        *(
            f'<text x="{_LABELS - 12}" y="{_TOP + _ROW * row + 15}" text-anchor="end">'
            f"{escape(entry.title)}</text>"
            for row, entry in enumerate(entries)
        ),
        *_panel(_LABELS, "Calls a second", "More is better", entries, rates),
        *_panel(_LABELS + _PANEL, "One run alone, ms", "Less is better", entries, latencies),
        f'<text class="note" x="{_LABELS}" y="{height - 12}">'
        f"Bars: the median of {len(rates[0])}. Lines: the least to the greatest.</text>",
        "</svg>\n",
    ]
    return "\n".join(parts)


def _panel(
    left: int, heading: str, note: str, entries: Sequence[Entry], values: Sequence[Samples]
) -> Iterator[str]:
    yield f'<text class="heading" x="{left}" y="26">{heading}</text>'
    yield f'<text class="note" x="{left}" y="44">{note}</text>'
    scale = _BAR / max(map(max, values))
    for row, (entry, samples) in enumerate(zip(entries, values, strict=True)):
        top, median = _TOP + _ROW * row, statistics.median(samples)
        least, most = left + scale * min(samples), left + scale * max(samples)
        kind = "ours" if entry.name.startswith("toolrelay") else "peer"
        width = scale * median
        yield f'<rect class="{kind}" x="{left}" y="{top}" width="{width:.1f}" height="20"/>'
        yield f'<line x1="{least:.1f}" x2="{most:.1f}" y1="{top + 10}" y2="{top + 10}"/>'
        yield f'<text x="{most + 8:.1f}" y="{top + 15}">{number(median)}</text>'
