"""The chart: one bar for each line that has a target, as SVG."""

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
.grid { stroke: var(--grid) } .target { stroke: var(--ink); stroke-width: 2 }
.reached { fill: #2f81f7 } .missed { fill: #db7b2b }
"""


def chart(lines):
    """Bars start at parity on a log scale, and grow to the right where Warmline does better."""
    lines = [line for line in lines if line.target and line.theirs is not None]
    marks = [factor for line in lines for factor in _factors(line)]
    low, high = math.log10(min(1, *marks) / 1.2), math.log10(max(10, *marks))

    def x(factor):
        return round(_LEFT + (math.log10(factor) - low) / (high - low) * (_RIGHT - _LEFT), 1)

    bottom = _TOP + _PITCH * len(lines)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {bottom + 32}" role="img">',
        f'<style>{_STYLE}</style><rect class="paper" width="100%" height="100%" rx="6"/>',
        '<text x="16" y="26" font-size="15" font-weight="600">How many times better Warmline does</text>',
        '<text class="dim" x="16" y="44">Log scale. The upright stroke is the target: '
        "blue bars reach it, orange bars do not.</text>",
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


def _factors(line):
    """The advantage measured, and the one aimed at."""
    return (1 / line.ratio, 1 / line.target.bound) if line.is_share else (line.ratio, line.target.bound)


def _bar(line, x, y):
    measured, target = _factors(line)
    left, right = sorted([x(1), x(measured)])
    verdict = "reached" if line.reached else "missed"
    work, against = (escape(text.replace("`", "")) for text in (line.work, line.against))
    return [
        f'<text x="16" y="{y + 14}">{work}</text>',
        f'<text class="dim" x="16" y="{y + 27}">{against}</text>',
        f'<rect class="{verdict}" x="{left}" y="{y + 9}" width="{max(right - left, 1):.1f}" height="16"/>',
        f'<path class="target" d="M{x(target)} {y + 5}v24"/>',
        f'<text x="{max(right, x(target)) + 6:.1f}" y="{y + 22}">{rounded(measured)}{TIMES}</text>',
    ]
