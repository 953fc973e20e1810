"""Adds to IPython's forms of a value: json, data for a table, and chart for a figure."""

import contextlib
import datetime
import decimal
import functools
import math
import os
import sys
from collections.abc import Callable

from IPython.core.formatters import DisplayFormatter
from IPython.display import display

from .events import CHART_TYPE, DATA_TYPE, Json

# A form with more values than this is left out.
MAX_VALUES = 200_000
MAX_SAVED_IMAGES = 8

type Bundle = dict[str, Json]


class Plain:
    """Turns values into JSON's, within MAX_VALUES. What JSON lacks goes to fallback."""

    def __init__(self, fallback: Callable[[object], Json]) -> None:
        self._fallback = fallback
        self._left = MAX_VALUES

    def __call__(self, value: object) -> Json:
        self._left -= 1
        if self._left < 0:
            raise OverflowError
        match value:
            case None | bool() | int() | str():
                return value
            case float() | decimal.Decimal():
                return float(value) if math.isfinite(value) else None
            case dict():
                return {str(key): self(item) for key, item in value.items()}
            case list() | tuple():
                return [self(item) for item in value]
        if type(value).__name__ in ("NAType", "NaTType"):
            return None
        if isinstance(value, datetime.date | datetime.time):
            return value.isoformat()
        if is_a(value, "numpy", "generic") or is_a(value, "numpy", "ndarray") and getattr(value, "size") <= self._left:
            return self(getattr(value, "tolist")())
        return self._fallback(value)


def is_a(value: object, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def refuse(value: object) -> Json:
    raise TypeError(type(value))


def table(frame: object) -> Json:
    """A list for each column. An index with names counts as columns."""
    import pandas

    assert isinstance(frame, pandas.DataFrame)
    if frame.size > MAX_VALUES:
        raise OverflowError
    columns = {name: frame.index.get_level_values(name).tolist() for name in frame.index.names if name is not None}
    return Plain(str)(columns | {name: column.tolist() for name, column in frame.items()})


def more_forms(value: object) -> Bundle:
    if type(value) is str:
        return {"text/plain": value}
    if isinstance(value, dict | list):
        return {"application/json": Plain(refuse)(value)}
    if is_a(value, "pandas", "DataFrame"):
        return {DATA_TYPE: table(value)}
    if is_a(value, "matplotlib.figure", "Figure"):
        from . import charts

        return {CHART_TYPE: Plain(str)(charts.describe(value))}
    return {}


def extend(formatter: DisplayFormatter) -> None:
    usual = formatter.format

    def format_more(value: object, include: list[str] | None = None, exclude: list[str] | None = None) -> tuple[Bundle, Bundle]:
        bundle, metadata = usual(value, include, exclude)
        if bundle and not include:
            with contextlib.suppress(Exception):  # the usual forms still stand
                bundle |= more_forms(value)
        return bundle, metadata

    formatter.format = format_more


# The files that this cell has saved images to.
saved_images: list[object] = []


def show_saved_images() -> None:
    """Makes a result of an image that a cell's own code saves to a file with Pillow."""
    from PIL.Image import Image

    def showing[**P](save: Callable[P, None]) -> Callable[P, None]:
        @functools.wraps(save)
        def save_and_show(*args: P.args, **kwargs: P.kwargs) -> None:
            save(*args, **kwargs)
            in_cell = sys._getframe(1).f_globals.get("__name__") == "__main__"
            if in_cell and len(args) > 1 and isinstance(args[1], str | os.PathLike) and len(saved_images) < MAX_SAVED_IMAGES:
                saved_images.append(args[1])
                display(args[0])

        return save_and_show

    setattr(Image, "save", showing(Image.save))
