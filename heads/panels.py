"""Charts, and the panels that a method adds to its report. They are plain geometry, which the report draws as SVG."""

import dataclasses
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

_PAD = 0.05


@dataclass(frozen=True)
class Series:
    """Points that are drawn as "dots", a "line" or "rings", in the page's `colour`-th colour."""

    name: str
    x: ArrayLike
    y: ArrayLike
    kind: str = "line"
    colour: int = 0
    tips: Sequence[str] = ()


@dataclass(frozen=True)
class Chart:
    """`categories` name the places 0, 1, ... on the x axis, where it is not numeric."""

    title: str
    x_label: str
    series: Sequence[Series]
    log_x: bool = False
    from_zero: bool = False
    categories: Sequence[str] = ()
    frame: ClassVar = {"width": 360, "height": 220, "left": 56, "right": 346, "top": 10, "bottom": 180}

    def _values(self, series: Series) -> np.ndarray:
        x, y = np.asarray(series.x, float), np.asarray(series.y, float)
        return np.stack([np.log10(x) if self.log_x else x, y], 1)

    @property
    def _limits(self) -> tuple[np.ndarray, np.ndarray]:
        values = np.concatenate([self._values(series) for series in self.series])
        low, high = values.min(0), values.max(0)
        if self.from_zero:
            low[1] = min(low[1], 0)
        pad = np.where(high > low, _PAD * (high - low), 0.5)
        if self.categories:
            pad[0] = 0.5
        return low - pad, high + pad

    def _place(self, values: np.ndarray) -> list[list[float]]:
        low, high = self._limits
        start, end = np.array([self.frame[edge] for edge in ("left", "bottom", "right", "top")]).reshape(2, 2)
        return (start + (values - low) / (high - low) * (end - start)).round(1).tolist()

    def points(self, series: Series) -> list[list[float]]:
        """Pixels, as [x, y]."""
        return self._place(self._values(series))

    def ticks(self, axis: int) -> list[tuple[float, str]]:
        """The pixel and the text of each tick on the x (0) or y (1) axis."""
        low, high = (limit[axis] for limit in self._limits)
        if axis == 0 and self.categories:
            marks: list[tuple[float, str]] = list(enumerate(self.categories))
        elif axis == 0 and self.log_x:
            factors = (1,) if high - low > 3 else (1, 3)
            values = [factor * 10.0**power for power in range(math.floor(low), math.ceil(high)) for factor in factors]
            marks = [(math.log10(value), f"{value:g}") for value in values if low <= math.log10(value) <= high]
        else:
            marks = [(value, f"{value:g}") for value in round_numbers(low, high)]
        return [(self._place(np.full((1, 2), value))[0][axis], text) for value, text in marks]


@dataclass(frozen=True)
class Panel:
    """A section of a run's report. `key` is its anchor on the page."""

    key: str
    title: str
    text: str = ""
    charts: Sequence[Chart] = ()

    def to_record(self) -> dict[str, Any]:
        return json.loads(json.dumps(dataclasses.asdict(self), default=lambda values: values.tolist()))

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Panel":
        charts = [Chart(**chart | {"series": [Series(**one) for one in chart["series"]]}) for chart in record["charts"]]
        return cls(record["key"], record["title"], record["text"], charts)


def histogram_chart(title: str, samples: Mapping[str, Any], bins: int) -> Chart:
    """A histogram, in percent, of each named array's or tensor's values, over their common range."""
    arrays = {name: np.asarray(values).ravel() for name, values in samples.items()}
    edges = np.histogram_bin_edges(np.concatenate(list(arrays.values())), bins)
    series = []
    for colour, (name, values) in enumerate(arrays.items()):
        shares = 100 * np.histogram(values, edges)[0] / len(values)
        series.append(Series(name, edges.repeat(2)[1:-1], shares.repeat(2), colour=colour))
    return Chart(title, "value", series, from_zero=True)


def round_numbers(low: float, high: float, most: int = 6) -> list[float]:
    """The multiples between `low` and `high` of the least step, 1, 2 or 5 times a power of ten, that gives few."""
    power = 10.0 ** math.floor(math.log10((high - low) / most))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power * most >= high - low)
    return [number * step for number in range(math.ceil(low / step), math.floor(high / step) + 1)]
