"""Charts drawn with matplotlib, as SVG to embed in a page."""

import io
import logging
import math
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from markupsafe import Markup

# matplotlib would otherwise announce that it is building its font cache.
logging.getLogger("matplotlib").setLevel(logging.ERROR)

import matplotlib  # noqa: E402
from matplotlib.axes import Axes  # noqa: E402
from matplotlib.figure import Figure  # noqa: E402
from matplotlib.ticker import MaxNLocator  # noqa: E402

# The Okabe-Ito palette, which most colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")
# The colour of all further lines.
_FALLBACK_COLOUR = "#c3c8ce"
_MAX_POINTS = 120
_MAX_OVERLAID_POINTS = 20
_MAX_MARKERS = 12
_STYLE: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8eaed",
}
# The style is global, and a sweep's trials draw from several threads.
_drawing_lock = threading.Lock()

Points = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Line:
    """One curve of a line chart, as (step, value) points."""

    points: Points
    colour: str = COLOURS[0]
    element_id: str | None = None
    """The id of the line's SVG element, by which a page's CSS can select it."""


def line_colour(index: int) -> str:
    """Return the colour of a chart's line, by its position among the lines."""
    return COLOURS[index] if index < len(COLOURS) else _FALLBACK_COLOUR


def line_chart(title: str, lines: Sequence[Line], *, from_zero: bool = False) -> Markup | None:
    """Return a chart of values by step with the first line on top, or None without points."""
    if not any(line.points for line in lines):
        return None

    max_points = _MAX_POINTS if len(lines) == 1 else _MAX_OVERLAID_POINTS

    def draw(axes: Axes) -> None:
        for line in (line for line in reversed(lines) if line.points):
            steps, values = zip(*_downsample(line.points, max_points), strict=True)
            marker = "o" if len(steps) <= _MAX_MARKERS else ""
            style: Any = {"color": line.colour, "marker": marker, "gid": line.element_id}
            axes.plot(steps, values, markersize=4, linewidth=1.5, **style)
        axes.set_xlabel("step")
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        if from_zero:
            axes.set_ylim(0, axes.get_ylim()[1] * 1.1)
        axes.grid()

    return _render_svg(title, draw)


def bar_chart(title: str, values: Mapping[str, float]) -> Markup | None:
    """Return a horizontal bar chart, or None if there are no values."""

    def draw(axes: Axes) -> None:
        bars = axes.barh(list(values), list(values.values()), color=COLOURS[0], height=0.6)
        axes.bar_label(bars, fmt="{:,.1f}", padding=3)
        axes.margins(x=0.15)
        axes.invert_yaxis()

    return _render_svg(title, draw) if values else None


def _downsample(points: Points, max_points: int) -> Points:
    """Average neighbouring points until at most `max_points` remain, which smooths batch noise."""
    size = math.ceil(len(points) / max_points)
    groups = (points[start : start + size] for start in range(0, len(points), size))
    return [(fmean(p[0] for p in group), fmean(p[1] for p in group)) for group in groups]


def _render_svg(title: str, draw: Callable[[Axes], None]) -> Markup:
    """Let `draw` fill a new figure's axes, and return the figure as an inline SVG element."""
    text = io.StringIO()
    with _drawing_lock, matplotlib.rc_context(_STYLE | {"svg.hashsalt": title}):
        figure = Figure(figsize=(4.2, 2.8))
        figure.subplots_adjust(left=0.17, right=0.96, top=0.88, bottom=0.16)
        axes = figure.subplots()
        axes.set_title(title, loc="left", fontweight="bold", fontsize=10)
        draw(axes)
        with warnings.catch_warnings(action="ignore"):
            blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            figure.savefig(text, format="svg", metadata=blank)

    opening = Markup('<svg role="img" aria-label="{}"').format(title)
    return opening + Markup(text.getvalue().partition("<svg")[2])
