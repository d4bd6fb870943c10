"""Results, their targets, and the Markdown that shows them."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from .measure import PREVIEWEXEC as PREVIEWEXEC
from .measure import Figures

NATIVE = "native"
BUBBLEWRAP = "bubblewrap"
SANDLOCK = "sandlock"
SMALL = "small"
LARGE = "large"


class Unit(Enum):
    SECONDS = "s"
    CALLS_PER_SECOND = "calls/s"
    MEGABYTES = "MB"

    def show(self, figure: float | None) -> str:
        if figure is None:
            return "fails"
        unit = self.value
        if self is Unit.SECONDS and figure < 1:
            figure, unit = figure * 1000, "ms"
        decimals = 2 if figure < 10 else 1 if figure < 100 else 0
        return f"{figure:,.{decimals}f} {unit}"


@dataclass(frozen=True)
class Target:
    """A multiple of the figure in column `of`, or without one an absolute bound."""

    bound: float
    of: str | None = None


@dataclass(frozen=True)
class Row:
    title: str
    figures: Figures
    must: Sequence[Target] = ()
    push: Sequence[Target] = ()
    unit: Unit = Unit.SECONDS

    @property
    def ours(self) -> float | None:
        return self.figures[PREVIEWEXEC if PREVIEWEXEC in self.figures else LARGE]

    @property
    def failed(self) -> bool:
        """A peer's failure is a result. Any other is a fault."""
        peers = (BUBBLEWRAP, SANDLOCK)
        return any(figure is None for name, figure in self.figures.items() if name not in peers)

    def judge(self, target: Target) -> str:
        base = self.figures[target.of] if target.of else 1.0
        if self.ours is None or base is None:
            return "not measured"
        ratio = self.ours / base
        met = ratio >= target.bound if self.unit is Unit.CALLS_PER_SECOND else ratio <= target.bound
        verdict = "met" if met else "**missed**"
        if target.of:
            return f"{target.bound:g} × {target.of}: {verdict} ({ratio:.2f})"
        return f"{self.unit.show(target.bound)}: {verdict}"

    def cell(self, column: str) -> str:
        if column not in self.figures:
            return ""
        figure, base = self.figures[column], self.figures.get(NATIVE) or self.figures.get(SMALL)
        text = self.unit.show(figure)
        if column in (PREVIEWEXEC, LARGE) and figure and base:
            text += f" ({figure / base:.2f} ×)"
        return text


def markdown(rows: Sequence[Row]) -> str:
    order = (NATIVE, PREVIEWEXEC, BUBBLEWRAP, SANDLOCK, SMALL, LARGE)
    columns = {"Work": [row.title for row in rows]}
    columns |= {name: [row.cell(name) for row in rows] for name in order}
    columns["Must reach"] = ["; ".join(map(row.judge, row.must)) for row in rows]
    columns["Push toward"] = ["; ".join(map(row.judge, row.push)) for row in rows]
    used = [[name, "---", *cells] for name, cells in columns.items() if any(cells)]
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*used, strict=True))
