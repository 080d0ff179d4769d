"""What a report is made of, apart from how it is shown: the page and the exports both render these."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from matplotlib.figure import Figure

from vlwm.report.statistics import Difference, Estimate, Rate


@dataclass(frozen=True)
class Cell:
    text: str
    interval: str = ""
    detail: str = ""
    numbers: Mapping[str, float] = field(default_factory=dict)
    """The same, unrounded and by name."""
    published: str = ""
    strong: bool = False

    @classmethod
    def of_rate(cls, rate: Rate) -> "Cell":
        low, high = 100 * rate.low, 100 * rate.high
        numbers = {"value": 100 * rate.share, "low": low, "high": high, "count": rate.count}
        return cls(rate.percent, f"{low:.0f}–{high:.0f}", f"{rate.hits}/{rate.count}", numbers)

    @classmethod
    def of_estimate(cls, estimate: Estimate, style: str, scale: float = 1) -> "Cell":
        value, low, high = (scale * x for x in (estimate.value, estimate.low, estimate.high))
        return cls(
            f"{value:{style}}", f"{low:{style}} to {high:{style}}", "", {"value": value, "low": low, "high": high}
        )

    @classmethod
    def of_difference(cls, difference: Difference) -> "Cell":
        cell, p = cls.of_estimate(difference, "+.1f", 100), difference.p
        numbers = {**cell.numbers, "count": difference.count, "p": p}
        return replace(cell, detail="p < 0.001" if p < 0.001 else f"p = {p:.2g}", numbers=numbers, strong=p < 0.05)

    def beside(self, published: float | None, text: str = "") -> "Cell":
        """With the paper's figure, if it has one."""
        if published is None:
            return self
        return replace(self, published=text or f"{published:g}", numbers={**self.numbers, "paper": published})


@dataclass(frozen=True)
class Sheet:
    title: str
    columns: Sequence[str]
    rows: Mapping[str, Sequence[Cell | None]]
    note: str = ""
    folded: bool = False
    kind = "sheet"


@dataclass(frozen=True)
class Plot:
    title: str
    figure: Figure
    kind = "plot"


@dataclass(frozen=True)
class Animation:
    title: str
    webp: bytes
    success: bool | None = None
    kind = "animation"


@dataclass(frozen=True)
class Row:
    """Items side by side, as many as fit at `width` rem each."""

    items: Sequence[Plot | Animation]
    width: int
    kind = "row"


Item = Sheet | Plot | Row


@dataclass(frozen=True)
class Section:
    title: str
    note: str
    items: Sequence[Item]
