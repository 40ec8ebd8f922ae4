"""The report's charts, as pictures to go inside a page."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from tercet.reporting.pages import inline

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_MOST_POINTS = 400


@contextmanager
def _chart(xlabel: str, out: list[str]) -> Iterator[Axes]:
    with matplotlib.rc_context(_STYLE):
        figure = Figure((4.6, 2.8))
        figure.subplots_adjust(0.13, 0.16, 0.97, 0.97)
        axes = figure.subplots()
        yield axes
        axes.set_xlabel(xlabel)
        axes.legend(axes.lines or axes.patches, [str(part.get_label()) for part in axes.lines or axes.patches])
        figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    out.append(inline(buffer.getvalue(), "image/svg+xml"))


def curves(lines: Mapping[str, tuple[Sequence[float], Sequence[float | None]]], xlabel: str = "step") -> str:
    """A long curve is shown as the means of its stretches."""
    out: list[str] = []
    with _chart(xlabel, out) as axes:
        for name, pair in lines.items():
            points = np.array(pair, float)
            points = np.stack(
                [part.mean(1) for part in np.array_split(points, min(points.shape[1], _MOST_POINTS), 1)], 1
            )
            axes.plot(*points, label=name, linewidth=2 if name == "loss" else 1.2, marker="." * (points.shape[1] < 20))
    return out[0]


def histograms(values: Mapping[str, NDArray[np.float32]]) -> str:
    out: list[str] = []
    with _chart("value", out) as axes:
        for name, each in values.items():
            each = each[np.isfinite(each)]
            low, high = np.quantile(each, [0.001, 0.999]).tolist()
            axes.stairs(*np.histogram(each, 60, (low, high), density=True), label=name)
        axes.set_yticks([])
    return out[0]
