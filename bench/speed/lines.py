"""A line of the table: two figures, their ratio and its target."""

from dataclasses import dataclass

_UNITS = {"µs": 1e6, "ms": 1e3, "calls/s": 1, "tokens": 1, "MB": 2**-20}
TIMES = "\N{MULTIPLICATION SIGN}"


@dataclass(frozen=True)
class Target:
    """With `share`, Warmline's figure is at most `bound` times the other. Else it is that much better."""

    bound: float
    share: bool = False


@dataclass(frozen=True)
class Line:
    """Figures are in seconds, bytes, tokens or calls a second; `unit` is how to show them.

    `theirs` is None if the peer did not run. `share` shows the ratio as ours over theirs, whatever the unit.
    A `headline` is in the manual's chart and its first table.
    """

    work: str
    unit: str
    ours: float
    against: str = ""
    theirs: float | None = None
    target: Target | None = None
    share: bool = False
    cpu: float | None = None
    headline: bool = False

    @property
    def is_share(self):
        return self.target.share if self.target else self.share

    @property
    def ratio(self):
        return self.ours / self.theirs if self.is_share or self.unit == "calls/s" else self.theirs / self.ours

    @property
    def reached(self):
        return self.ratio <= self.target.bound if self.is_share else self.ratio >= self.target.bound

    def show(self, figure):
        return f"{rounded(figure * _UNITS[self.unit])} {self.unit}"

    def show_ratio(self):
        if self.is_share:
            return (
                f"{self.ratio:.3g}{TIMES} as much"
                if self.ratio < 100
                else f"{self.ratio:,.0f}{TIMES} as much"
            )
        return f"{rounded(self.ratio)}{TIMES} as fast"

    def show_target(self):
        return f"{'≤' if self.is_share else '≥'} {self.target.bound:g}{TIMES}"


def rounded(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:.1f}" if number >= 10 else f"{number:.2f}"


def compare(work, unit, figure, ours, against="", theirs=None, target=None, *, share=False, headline=False):
    """The line for one figure of two contenders."""
    other = (theirs or {}).get(figure)
    return Line(work, unit, ours[figure], against, other, target, share, ours.get(f"{figure} cpu"), headline)
