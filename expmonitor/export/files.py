"""Exports charts to files: their exact data as CSV or JSON, or a figure."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path
from typing import IO, Any

import numpy as np

from expmonitor.charts.chart import Chart, Line
from expmonitor.charts.tables import csv_row, inert, plain
from expmonitor.export.figures.size import default_size
from expmonitor.export.figures.style import FigureStyle
from expmonitor.model.data import Array, Table
from expmonitor.model.errors import MonitorError
from expmonitor.model.files import replacing
from expmonitor.runs.input_files import check_output

FIGURES = (".pdf", ".svg", ".png")
DATA = (".csv", ".json")
REPORT = ".html"
_ROWS_AT_ONCE = 50_000


@contextmanager
def saving(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` if the block succeeds.

    Every output is written through here, and none may replace a file that an open run reads.
    """
    check_output(path)
    try:
        with replacing(path) as part:
            yield part
    except OSError as error:
        raise MonitorError(f"{path}: cannot be written ({error.strerror}). Choose another place.") from None


def save_text(path: Path, text: str) -> None:
    """Write the text to the path as UTF-8, through `saving`."""
    save_bytes(path, text.encode(errors="backslashreplace"))


def save_bytes(path: Path, data: bytes) -> None:
    """Write the bytes to the path, through `saving`."""
    with saving(path) as part:
        part.write_bytes(data)


def json_safe(value: Any) -> Any:
    """Return the value with NaN and infinities, which JSON lacks, as text that float() and Number() can parse."""
    if isinstance(value, dict):
        return {key: json_safe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_safe(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def _columns(chart: Chart, line: Line) -> dict[str, Any]:
    x: Any = line.trace.x
    if chart.x_is_named:
        x = np.array([chart.x_names[round(place)][1] for place in x], object)
    columns = {"x": x, "value": line.trace.y}
    if line.counts is not None and line.band:
        columns |= {"low": line.band[0].y, "high": line.band[1].y, "n": line.counts}
    return columns


def _own_curves(data: Table) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yield the rows of a chart's data table, grouped by run and metric."""
    rows: dict[tuple[str, str], list[int]] = {}
    for row, (run, metric) in enumerate(zip(data.column("run"), data.column("metric"), strict=True)):
        rows.setdefault((str(run), str(metric)), []).append(row)
    columns = {
        name: np.fromiter(map(plain, data.column(name)), object) for name in data.names if name not in ("run", "metric")
    }
    for (run, metric), own in rows.items():
        yield run, metric, {name: column[own] for name, column in columns.items()}


def _curves(charts: Sequence[Chart]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    for chart in charts:
        if chart.data is not None:
            yield from _own_curves(chart.data)
            continue
        for line in chart.lines:
            yield line.label, line.metric, _columns(chart, line)
        if picture := chart.picture:  # a row of pixels is a curve
            left, right, bottom, top = picture.extent
            across, up = ((np.arange(count) + 0.5) / count for count in picture.values.shape)
            for y, row in zip((bottom + up * (top - bottom)).tolist(), picture.values.T, strict=True):
                columns = {"x": left + across * (right - left), "value": row.astype(float)}
                yield chart.notes[0] if chart.notes else "", f"{chart.title} at {y:.6g}", columns


def _texts(values: Array) -> Iterator[str]:
    if values.dtype == object:
        return map(_text, values)
    whole = values.dtype.kind == "f" and (np.abs(values) < 2**53).all() and (values == np.rint(values)).all()
    return map(repr, (values.astype(np.int64) if whole else values).tolist())


def _text(value: object) -> str:
    if value is None or isinstance(value, int | float):
        return "" if value is None else repr(value)
    text = str(value)
    is_number = text.lstrip("-")[:1].isdigit() and not text.strip("0123456789.e+-")
    return _cell(text if is_number else inert(text))


def _cell(text: str) -> str:
    return csv_row([text]) if text else ""


def write_csv(charts: Sequence[Chart], file: IO[str]) -> None:
    """Write the charts' data as CSV, with a row for each point."""
    grouped = any(line.counts is not None for chart in charts for line in chart.lines)
    names = ["x", "value", *(["low", "high", "n"] if grouped else [])]
    extras = (name for chart in charts if chart.data is not None for name in chart.data.names)
    names += [name for name in dict.fromkeys(extras) if name not in ("run", "metric", *names)]
    file.write(",".join(["run", "metric", *map(_text, names)]) + "\n")
    for label, metric, columns in _curves(charts):
        start = f"{_cell(inert(label))},{_cell(inert(metric))},"
        for at in range(0, len(columns["x"]), _ROWS_AT_ONCE):
            cells = (
                _texts(columns[name][at : at + _ROWS_AT_ONCE]) if name in columns else repeat("") for name in names
            )
            file.write("".join([start + ",".join(row) + "\n" for row in zip(*cells, strict=False)]))


def _write_json(charts: Sequence[Chart], file: IO[str]) -> None:
    """Write the charts' data as a list of curves, one at a time, since Python's numbers take much memory."""

    def values(column: Array) -> Any:
        is_plain = column.dtype.kind in "iuf" and np.isfinite(column).all()
        return column.tolist() if is_plain else json_safe(column.tolist())

    file.write("[")
    for number, (label, metric, columns) in enumerate(_curves(charts)):
        curve = {"run": label, "metric": metric} | {name: values(column) for name, column in columns.items()}
        file.write((", " if number else "") + json.dumps(curve))
    file.write("]\n")


def is_only_pixels(chart: Chart) -> bool:
    """Return whether exporting the chart's data would write a row for every pixel."""
    return chart.picture is not None and chart.data is None


def export(
    charts: Sequence[Chart],
    path: Path,
    size: tuple[float, float] | None = None,
    dpi: int = 300,
    style: FigureStyle | None = None,
) -> None:
    """Write the charts in the format of the path's suffix. `size` is that of the whole figure, in cm."""
    suffix = path.suffix.lower()
    if suffix not in (*FIGURES, *DATA):
        raise MonitorError(f"{path}: the suffix must be one of {', '.join((*DATA, *FIGURES))}.")
    with saving(path) as part:
        if suffix in FIGURES:
            from expmonitor.export.figures.compose import draw

            style = style or FigureStyle()
            draw(charts, part, size or default_size(charts, style), dpi, style)
            return
        with part.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            (write_csv if suffix == ".csv" else _write_json)(charts, file)
