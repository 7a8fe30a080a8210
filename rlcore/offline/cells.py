"""A DataFrame's columns as numbers, however their cells were typed."""

from typing import Any

import numpy as np
import pandas as pd

from rlcore.offline.columns import Locate, refuse
from rlcore.protocol import Array

_FLAGS = {
    **dict.fromkeys(("true", "t", "yes", "y"), 1),
    **dict.fromkeys(("false", "f", "no", "n"), 0),
}


def _tidy(cell: Any) -> Any:
    return cell.strip() or None if isinstance(cell, str) else cell


def _folded(name: Any) -> Any:
    return name.strip().casefold() if isinstance(name, str) else name


def _distinct(series: "pd.Series[Any]") -> tuple[Array, "pd.Series[Any]"]:
    """Return each cell's place among the different cells, and those. The last is the empty one."""
    places, cells = pd.factorize(series)
    return places, pd.Series([*map(_tidy, cells), None], dtype=object)


def _as_numbers(cells: "pd.Series[Any]") -> Array:
    plain = cells.map(lambda cell: _FLAGS.get(_folded(cell), cell))
    return np.asarray(pd.to_numeric(plain, errors="coerce"), np.float64)


class Cells:
    """Finds a frame's columns, and reads them with errors that name the column and row."""

    def __init__(self, frame: Any) -> None:
        if not isinstance(frame, pd.DataFrame):
            raise TypeError(
                f"frame must be a pandas DataFrame, not a {type(frame).__name__}. Read a file with "
                "pandas.read_csv or the like"
            )
        if len(frame.columns) and frame.iloc[:, 0].hasnans:
            frame = frame.dropna(how="all")  # as spreadsheets leave them
        self._frame = frame.reset_index(allow_duplicates=True) if any(frame.index.names) else frame
        self._index = frame.index
        self.labels: dict[Any, list[Any]] = {}
        """For each column of text that was read as categories, what each number stands for."""

    def __len__(self) -> int:
        return len(self._frame)

    def column(self, name: Any, keyword: str) -> "pd.Series[Any]":
        """Return the column of this name or, if there is none, of that name in another case."""
        names = list(self._frame.columns)
        places = [place for place, own in enumerate(names) if own == name]
        places = places or [p for p, own in enumerate(names) if _folded(own) == _folded(name)]
        if len(places) != 1:
            problem = "is the name of several columns" if places else "is no column"
            raise ValueError(f"{name!r}, given as {keyword}, {problem} of the frame: {names}")
        return self._frame.iloc[:, places[0]]

    def locator(self, name: Any, rows: Any) -> Locate:
        """Return what names a place among some rows, by the frame's own index."""
        return lambda place: f"column {name!r} in row {self._index[rows][place]}"

    def is_text(self, name: Any, keyword: str) -> bool:
        """Whether most of a column's different cells are words, and not numbers or flags."""
        series = self.column(name, keyword)
        if series.dtype.kind in "biuf" or self._holds_arrays(series):
            return False
        cells = _distinct(series)[1].dropna()
        is_word = cells.map(lambda cell: any(map(str.isalpha, str(cell)))).to_numpy(bool)
        return bool((np.isnan(_as_numbers(cells)) & is_word).mean() > 0.5)

    def name_categories(self, name: Any, keyword: str) -> list[Any]:
        """Read a column of text as categories from now on, in their declared or sorted order."""
        series = self.column(name, keyword)
        if isinstance(series.dtype, pd.CategoricalDtype):
            labels = list(dict.fromkeys(map(_tidy, series.cat.categories)))
        else:
            labels = sorted(set(_distinct(series)[1].dropna()), key=str)
        return self.labels.setdefault(name, labels)

    @staticmethod
    def _holds_arrays(series: "pd.Series[Any]") -> bool:
        return series.dtype == object and np.ndim(series.iloc[series.notna().argmax()]) > 0

    def numbers(self, name: Any, keyword: str, rows: Any = slice(None)) -> Array:
        """Return some rows of a column as (rows, numbers in a cell). It may be the frame's own."""
        series, locate = self.column(name, keyword), self.locator(name, rows)
        if isinstance(series.dtype, pd.CategoricalDtype) and self.is_text(name, keyword):
            self.name_categories(name, keyword)
        if series.dtype.kind in "biuf":
            is_plain = isinstance(series.dtype, np.dtype)
            values = (series.to_numpy() if is_plain else series.to_numpy(float, na_value=np.nan))[
                rows
            ]
        elif self._holds_arrays(series):
            values = self._stacked(series.to_numpy()[rows], locate)
        else:
            places, cells = _distinct(series)
            if name in self.labels:
                known = pd.Index(self.labels[name]).get_indexer(pd.Index(cells))
                distinct = np.where(known < 0, np.nan, known)
            else:
                distinct = _as_numbers(cells)
            places = places[rows]
            if (is_unread := np.isnan(distinct) & cells.notna().to_numpy()).any():
                advice = "Convert the column, or read the file with pandas' decimal= or thousands="
                complaint = f"which is no number or flag. {advice}"
                refuse(is_unread[places], cells.to_numpy()[places], locate, complaint)
            values = distinct[places]
        values = values.reshape(len(values), -1)
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            self.refuse_missing(np.isnan(values).any(1), locate)
            refuse(np.isinf(values).any(1), values.squeeze(), locate, "but must be finite")
        return np.asarray(values)

    def present(self, name: Any, keyword: str) -> Array:
        """Return the `numbers` of a column's cells that are not empty."""
        is_there = self.column(name, keyword).notna().to_numpy()
        return self.numbers(name, keyword, is_there if is_there.any() else slice(None))

    def _stacked(self, cells: Array, locate: Locate) -> Array:
        try:
            return np.array(cells.tolist(), np.float64)
        except (ValueError, TypeError):
            self.refuse_missing(pd.isna(cells), locate)
            shapes = [np.shape(cell) for cell in cells]
            differs = np.array([shape != shapes[0] for shape in shapes])
            refuse(differs, cells, locate, f"but the first has the shape {shapes[0]}")
            raise TypeError(f"{locate(0)} and those after it must hold numbers") from None

    @staticmethod
    def refuse_missing(is_missing: Array, locate: Locate) -> None:
        """Raise for the first empty cell, if there is one."""
        if is_missing.any():
            count = int(np.count_nonzero(is_missing))
            others = f", as are {count - 1:,} more" * (count > 1)
            raise ValueError(f"{locate(int(is_missing.argmax()))} is missing{others}")

    def identities(self, name: Any, keyword: str) -> Array:
        """Return a number for each row, the same where the cells are, in order of appearance."""
        series = self.column(name, keyword)
        if series.dtype.kind == "O":
            places, cells = _distinct(series)
            places = pd.factorize(cells)[0][places]
        else:
            places = pd.factorize(series)[0]
        self.refuse_missing(places < 0, self.locator(name, slice(None)))
        return np.asarray(places, np.min_scalar_type(len(places)))

    def times(self, name: Any) -> Array:
        """Return what sorts the rows by a column of numbers, times or ISO dates."""
        series, locate = self.column(name, "order"), self.locator(name, slice(None))
        if series.dtype.kind == "O":
            places, cells = _distinct(series)
            if np.isnan(_as_numbers(cells)[:1]).all():
                times = pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True)
                complaint = "which is no number or ISO date. Convert it with pandas.to_datetime"
                is_unread = (times.isna() & cells.notna()).to_numpy()
                refuse(is_unread[places], cells.to_numpy()[places], locate, complaint)
                series = times.take(places)
        if series.dtype.kind not in "mM":
            return self.numbers(name, "order")[:, 0]
        self.refuse_missing(series.isna().to_numpy(), locate)
        return np.asarray(series.astype("int64"))
