"""Reads the data back out of a matplotlib figure, so that a client can draw it anew."""

import functools
import re
from collections.abc import Callable, Iterable
from typing import Concatenate
from weakref import WeakKeyDictionary

import numpy
import pandas
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.category import StrCategoryConverter
from matplotlib.collections import PathCollection
from matplotlib.container import BarContainer
from matplotlib.dates import ConciseDateConverter, DateConverter, _SwitchableDateConverter, num2date
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Wedge
from matplotlib.ticker import FixedLocator
from numpy.typing import ArrayLike

from .formats import MAX_VALUES

type Chart = dict[str, object]
type Drawn = dict[str, list[Line2D]]

# A box plot leaves only loose lines on its axes, so its numbers are kept as it is drawn, each with its median's line.
boxes: WeakKeyDictionary[Axes, list[tuple[Chart, Line2D]]] = WeakKeyDictionary()


def record_boxes() -> None:
    def recording[**P](draw: Callable[Concatenate[Axes, list[Chart], P], Drawn]) -> Callable[Concatenate[Axes, list[Chart], P], Drawn]:
        @functools.wraps(draw)
        def draw_and_record(axes: Axes, bxpstats: list[Chart], *args: P.args, **kwargs: P.kwargs) -> Drawn:
            drawn = draw(axes, bxpstats, *args, **kwargs)
            boxes.setdefault(axes, []).extend(zip(bxpstats, drawn["medians"]))
            return drawn

        return draw_and_record

    setattr(Axes, "bxp", recording(getattr(Axes, "bxp")))


def describe(figure: object) -> Chart | None:
    assert isinstance(figure, Figure)
    charts = [describe_axes(axes) for axes in figure.axes if axes.get_label() != "<colorbar>"]
    title = figure.get_suptitle() or None
    if len(charts) > 1:
        return {"type": "superchart", "title": title, "elements": charts}
    return charts[0] | {"title": charts[0]["title"] or title} if charts else None


def describe_axes(axes: Axes) -> Chart:
    chart = pie(axes) or box_plot(axes) or bars(axes) or points(axes) if axes.name == "rectilinear" else None
    return {"title": axes.get_title() or None} | (chart or {"type": "unknown", "elements": []})


def pie(axes: Axes) -> Chart | None:
    wedges = [patch for patch in axes.patches if isinstance(patch, Wedge)]
    elements = [{"label": w.get_label(), "angle": round(float(abs(w.theta2 - w.theta1)), 4), "radius": w.r} for w in wedges]
    return {"type": "pie", "elements": elements} if elements else None


def box_plot(axes: Axes) -> Chart | None:
    elements: list[Chart] = []
    for numbers, median in boxes.get(axes, []):
        if median in axes.lines:
            x, y = numpy.asarray(median.get_xydata()).T
            upright = y[0] == y[-1]
            along, across = (axes.xaxis, axes.yaxis) if upright else (axes.yaxis, axes.xaxis)
            names = {"min": "whislo", "first_quartile": "q1", "median": "med", "third_quartile": "q3", "max": "whishi"}
            label = names_at(along, [(x if upright else y).mean()])[0]
            elements.append({"label": label, "outliers": numbers.get("fliers", [])} | {ours: numbers[key] for ours, key in names.items()})
    return {"type": "box_and_whisker", "elements": elements} | labels(along, across) if elements else None


def bars(axes: Axes) -> Chart | None:
    elements: list[Chart] = []
    for index, group in enumerate(c for c in axes.containers if isinstance(c, BarContainer)):
        upright = group.orientation != "horizontal"
        along, across = (axes.xaxis, axes.yaxis) if upright else (axes.yaxis, axes.xaxis)
        names = names_at(along, [bar.get_center()[0 if upright else 1] for bar in group.patches])
        for name, bar in zip(names, group.patches):
            value = bar.get_height() if upright else bar.get_width()
            elements.append({"label": name, "group": series_name(group.get_label(), "Group", index), "value": value})
    return {"type": "bar", "elements": elements} | labels(along, across) if elements else None


def points(axes: Axes) -> Chart | None:
    # A line in other coordinates, such as that of axhline, is no data.
    lines = [line for line in axes.lines if line.get_transform() == axes.transData and numpy.size(line.get_xydata())]
    series: list[tuple[object, ArrayLike]] = [(line.get_label(), line.get_xydata()) for line in lines]
    series += [(c.get_label(), c.get_offsets()) for c in axes.collections if isinstance(c, PathCollection)]
    if not series:
        return None
    if sum(numpy.size(xy) for _, xy in series) > MAX_VALUES:
        raise OverflowError
    elements: list[Chart] = []
    for index, (label, xy) in enumerate(series):
        x, y = numpy.ma.filled(xy, numpy.nan).T
        pairs = list(zip(values(axes.xaxis, x), values(axes.yaxis, y)))
        elements.append({"label": series_name(label, "Series", index), "points": pairs})
    kind = "line" if any(line.get_linestyle() != "None" for line in lines) else "scatter"
    chart: Chart = {"type": kind, "elements": elements} | labels(axes.xaxis, axes.yaxis)
    for name, axis in ("x", axes.xaxis), ("y", axes.yaxis):
        ticks = [float(tick) for tick in axis.get_majorticklocs()]
        chart[f"{name}_scale"] = scale(axis)
        chart[f"{name}_ticks"] = values(axis, ticks) if scale(axis) == "datetime" else ticks
        chart[f"{name}_tick_labels"] = axis.get_major_formatter().format_ticks(ticks)
    return chart


def series_name(label: object, noun: str, index: int) -> str:
    """matplotlib's own names for what has none begin with an underscore."""
    return str(label) if label and not str(label).startswith("_") else f"{noun} {index}"


def labels(x: Axis, y: Axis) -> Chart:
    """A unit is what a label ends with in brackets, as in "Time (s)"."""
    found: Chart = {}
    for name, axis in ("x", x), ("y", y):
        unit = re.search(r"[(\[]([^()\[\]]+)[)\]]\s*$", axis.get_label_text())
        found |= {f"{name}_label": axis.get_label_text() or None, f"{name}_unit": unit and unit[1]}
    return found


def scale(axis: Axis) -> str:
    converter = axis.get_converter()
    if isinstance(converter, DateConverter | ConciseDateConverter | _SwitchableDateConverter):
        return "datetime"
    return "categorical" if isinstance(converter, StrCategoryConverter) else axis.get_scale()


def values(axis: Axis, positions: Iterable[float]) -> list[float | str | None]:
    """Turns positions on an axis back into numbers, dates or categories."""
    numbers = [float(position) for position in positions]
    if scale(axis) == "categorical":
        return list(axis.get_major_formatter().format_ticks(numbers))
    if scale(axis) != "datetime":
        return list(numbers)
    frequency = getattr(axis, "freq", None)  # pandas counts in periods

    def date(number: float) -> str:
        moment = pandas.Period(ordinal=int(number), freq=frequency).start_time if frequency else num2date(number)
        return str(moment.isoformat())

    return [date(number) if numpy.isfinite(number) else None for number in numbers]


def names_at(axis: Axis, positions: list[float]) -> list[str]:
    """Names bars or boxes: by the nearest tick where ticks were placed for them, or else by their position."""
    ticks = numpy.asarray(axis.get_majorticklocs())
    if ticks.size and (scale(axis) == "categorical" or isinstance(axis.get_major_locator(), FixedLocator)):
        names = axis.get_major_formatter().format_ticks(list(ticks))
        return [names[numpy.abs(ticks - position).argmin()] for position in positions]
    return [f"{value:.10g}" if isinstance(value, float) else str(value) for value in values(axis, positions)]
