"""The chart: one bar for each line, as SVG."""

import math
from html import escape

from bench.speed.lines import TIMES, rounded

_WIDTH, _LEFT, _RIGHT, _TOP, _PITCH = 860, 380, 800, 64, 34
# It paints its own background, since a page's theme need not be the one that the browser reports.
_STYLE = """
svg { font: 13px system-ui, sans-serif; --paper: #fff; --ink: #1f2328; --dim: #59636e; --grid: #d1d9e0 }
@media (prefers-color-scheme: dark) {
  svg { --paper: #0d1117; --ink: #e6edf3; --dim: #9198a1; --grid: #3d444d }
}
.paper { fill: var(--paper) } text { fill: var(--ink) } .dim { fill: var(--dim); font-size: 11px }
.grid { stroke: var(--grid) }
.ahead { fill: #2f81f7 } .behind { fill: #db7b2b }
"""


def chart(lines):
    """Bars start at parity on a log scale, and grow to the right where Warmline does better."""
    marks = [_advantage(line) for line in lines]
    low, high = math.log10(min(1, *marks) / 1.2), math.log10(max(10, *marks))

    def x(factor):
        return round(_LEFT + (math.log10(factor) - low) / (high - low) * (_RIGHT - _LEFT), 1)

    bottom = _TOP + _PITCH * len(lines)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {bottom + 32}" role="img">',
        f'<style>{_STYLE}</style><rect class="paper" width="100%" height="100%" rx="6"/>',
        '<text x="16" y="26" font-size="15" font-weight="600">How many times better Warmline does</text>',
        '<text class="dim" x="16" y="44">Log scale. Where a bar is orange, the other is ahead.</text>',
    ]
    for tick in (
        tick for tick in (0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000) if low <= math.log10(tick) <= high
    ):
        parts.append(f'<path class="grid" d="M{x(tick)} {_TOP}V{bottom}"/>')
        parts.append(
            f'<text class="dim" x="{x(tick)}" y="{bottom + 16}" text-anchor="middle">{tick}{TIMES}</text>'
        )
    for n, line in enumerate(lines):
        parts += _bar(line, x, _TOP + n * _PITCH)
    return "\n".join([*parts, "</svg>\n"])


def _advantage(line):
    if line.is_share and line.unit != "calls/s":
        return 1 / line.ratio
    return line.ratio


def _bar(line, x, y):
    measured = _advantage(line)
    left, right = sorted([x(1), x(measured)])
    verdict = "ahead" if measured >= 1 else "behind"
    work, against = (escape(text.replace("`", "")) for text in (line.work, line.against))
    return [
        f'<text x="16" y="{y + 14}">{work}</text>',
        f'<text class="dim" x="16" y="{y + 27}">{against}</text>',
        f'<rect class="{verdict}" x="{left}" y="{y + 9}" width="{max(right - left, 1):.1f}" height="16"/>',
        f'<text x="{right + 6:.1f}" y="{y + 22}">{rounded(measured)}{TIMES}</text>',
    ]
