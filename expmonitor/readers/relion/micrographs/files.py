"""Parses the result files of single micrographs and the table that joins them, and writes a subset of that table."""

import math
import re
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from expmonitor.model.cryoem import CtfFit, Drift, Measure
from expmonitor.model.data import Array
from expmonitor.model.errors import Damaged, IncompleteFile, MonitorError
from expmonitor.readers.decoders.values.plain import first_bytes, whole_file
from expmonitor.readers.relion.star import Block, Star

_NO_FIT = 999.0  # what RELION writes for CTFFIND's "inf"
_UNOBSERVED = -9999  # the shift of a frame that was left out
_EARLY_DOSE = 4.0  # e/Å²
_MOVIE_HEAD = 256 << 10  # the local motion and the hot pixels that follow can be long
_TEXT = re.compile(r"Name$|Metadata$|Image$|Spectrum$")
_GROUP = "rlnOpticsGroup"
_NEEDS_QUOTES = re.compile(r"""\s|^(?:$|[_#'"$;]|data_|loop_)""")
# RELION describes the accumulated motion as being in Å, but adds up shifts that are in the unbinned movie's pixels.
_MOVIE_PIXELS = "movie pixels"
# By column: the measure's name, title, unit and decimals.
_MEASURES = {
    "rlnCtfFigureOfMerit": ("figure_of_merit", "Figure of merit", "", 3),
    "rlnPhaseShift": ("phase_shift", "Phase shift", "°", 1),
    "rlnCtfIceRingDensity": ("ice", "Ice ring density", "", 3),
    "rlnAccumMotionTotal": ("motion", "Motion", _MOVIE_PIXELS, 1),
    "rlnAccumMotionEarly": ("early_motion", "Early motion", _MOVIE_PIXELS, 1),
    "rlnAccumMotionLate": ("late_motion", "Late motion", _MOVIE_PIXELS, 1),
    "rlnGroupNrParticles": ("picks", "Picks", "", 0),
    "rlnAutopickFigureOfMerit": ("pick_score", "Mean pick score", "", 3),
}


class MicrographRow(NamedTuple):
    """One micrograph's cells as the joined table has them, with the values of its optics group."""

    cells: dict[str, Any]
    optics: dict[str, Any]


def _whole_lines(path: Path) -> str:
    data = whole_file(path)
    if data and not data.endswith(b"\n"):
        raise IncompleteFile("it ends in the middle of a line")
    return data.decode(errors="replace")


def _cell(text: str) -> Any:
    try:
        value = float(text)
    except ValueError:
        return text
    if not math.isfinite(value):
        return None
    return int(value) if text.isdecimal() else value


def block_rows(block: Block | None) -> list[dict[str, Any]]:
    """Return a block's rows with numbers converted. A block of single values is one row."""
    texts = (block.texts() or {label: [text] for label, text in block.pairs.items()}) if block else {}
    columns = (cells if _TEXT.search(label) else map(_cell, cells) for label, cells in texts.items())
    return [dict(zip(texts, cells, strict=True)) for cells in zip(*columns, strict=True)]


def column(rows: Iterable[Mapping[str, Any]], label: str) -> Array:
    """Return the rows' cells under a label as floats, with NaN for any that is missing or not a number."""
    return np.array([cell if isinstance(cell := row.get(label), int | float) else np.nan for row in rows], dtype=float)


def measures(rows: Sequence[Mapping[str, Any]]) -> Iterator[Measure]:
    """Yield the measures of CTF, motion and picks whose columns the micrographs or tilts have."""
    present = set().union(*rows)
    if "rlnDefocusU" in present:
        u, v = column(rows, "rlnDefocusU"), column(rows, "rlnDefocusV")
        yield Measure("defocus", "Defocus", "Å", (u + v) / 2)
        yield Measure("astigmatism", "Astigmatism", "Å", np.abs(u - v))
    if "rlnCtfMaxResolution" in present:
        limit = column(rows, "rlnCtfMaxResolution")
        yield Measure("fit_resolution", "Fit resolution", "Å", np.where(limit < _NO_FIT, limit, np.nan), 2)
    for label, (name, title, unit, decimals) in _MEASURES.items():
        if label in present:
            yield Measure(name, title, unit, column(rows, label), decimals)


def in_angstroms(measure: Measure, movie_pixel_size: Array) -> Measure:
    """Return a motion in Å, if the movies' pixel sizes are known. Any other measure is returned as it is."""
    if measure.unit != _MOVIE_PIXELS or not (movie_pixel_size > 0).all():
        return measure
    return measure._replace(unit="Å", values=measure.values * movie_pixel_size)


def read_joined(path: Path) -> list[MicrographRow]:
    """Return the rows of the joined table. RELION leaves out their block if every micrograph failed."""
    blocks = Star(whole_file(path)).blocks
    if not blocks and path.stat().st_size:
        raise Damaged("it holds no STAR table. Continue the job to have it written again")
    groups = {each.get("rlnOpticsGroup"): each for each in block_rows(blocks.get("optics"))}
    table = next((each for each in blocks.values() if "rlnMicrographName" in (*each.labels, *each.pairs)), None)
    return [
        MicrographRow(cells, groups.get(cells.get("rlnOpticsGroup")) or _old_optics(cells))
        for cells in block_rows(table)
    ]


def _old_optics(cells: dict[str, Any]) -> dict[str, Any]:
    """Return the optics values that RELION 3.0 keeps in each micrograph's row."""
    detector, magnification = cells.get("rlnDetectorPixelSize"), cells.get("rlnMagnification")
    optics = {"rlnVoltage": cells.get("rlnVoltage")}
    if isinstance(detector, int | float) and isinstance(magnification, int | float) and magnification:
        optics["rlnMicrographPixelSize"] = round(10000 * detector / magnification, 6)
    return optics


def _movie(path: Path) -> tuple[dict[str, float], Array, Array, Array]:
    """Return a movie's settings, and the number and the x and y shift of each frame that was used."""
    text = first_bytes(path, _MOVIE_HEAD)
    # RELION ends each table with a blank line.
    if not (found := re.search(rb"(?ms)^data_global_shift\b.*?^ *\d[^\n]*\n[ \t\r]*\n", text)):
        raise IncompleteFile("its shifts are not all there")
    star = Star(text[: found.end()])
    shifts, general = star.columns("global_shift"), next(iter(block_rows(star.blocks.get("general"))), {})
    names = "rlnMicrographFrameNumber", "rlnMicrographShiftX", "rlnMicrographShiftY"
    if not shifts.keys() >= set(names):
        raise Damaged("its table of shifts lacks a column. Correct this movie again")
    frame, x, y = (shifts[name] for name in names)
    used = (x != _UNOBSERVED) & (y != _UNOBSERVED) & np.isfinite(x + y)
    settings = {name: float(value) for name, value in general.items() if isinstance(value, int | float)}
    return settings, frame[used], x[used], y[used]


def read_motion(path: Path) -> MicrographRow:
    """Return a movie's total, early and late motion."""
    general, frame, x, y = _movie(path)
    steps = np.hypot(np.diff(x), np.diff(y))
    cells = {"rlnAccumMotionTotal": round(float(steps.sum()), 6)}
    if (dose := general.get("rlnMicrographDoseRate", 0)) > 0:
        is_early = frame[1:] <= (_EARLY_DOSE - general.get("rlnMicrographPreExposure", 0)) / dose
        cells["rlnAccumMotionEarly"] = round(float(steps[is_early].sum()), 6)
        cells["rlnAccumMotionLate"] = round(float(steps[~is_early].sum()), 6)
    if size := general.get("rlnMicrographOriginalPixelSize"):
        general["rlnMicrographPixelSize"] = size * general.get("rlnMicrographBinning", 1)
    return MicrographRow(cells, general)


def read_drift(path: Path) -> Drift:
    """Return the path along which a movie's frames drifted."""
    general, _, x, y = _movie(path)
    size = general.get("rlnMicrographOriginalPixelSize", 0)
    total = general.get("rlnMicrographDoseRate", 0) * general.get("rlnImageSizeZ", 0)
    dose = total if 0 < total < np.inf else None
    return Drift(x * size, y * size, "Å", dose) if size > 0 else Drift(x, y, _MOVIE_PIXELS, dose)


def _ctffind_rows(text: str) -> list[list[float]]:
    try:
        return [list(map(float, line.split())) for line in text.splitlines() if line.strip()[:1] not in ("", "#")]
    except ValueError:
        raise Damaged("it is not CTFFIND's table of numbers. Estimate this micrograph's CTF again") from None


def read_ctf(path: Path) -> MicrographRow:
    """Return the defocus and fit quality from CTFFIND's summary of one micrograph."""
    text = _whole_lines(path)
    if not (rows := _ctffind_rows(text)) or len(rows[0]) < 7:
        raise IncompleteFile("it has no result yet")
    _, u, v, angle, phase, score, limit = rows[0][:7]
    cells = {
        "rlnDefocusU": u,
        "rlnDefocusV": v,
        "rlnCtfAstigmatism": round(abs(u - v), 6),
        "rlnDefocusAngle": angle,
        "rlnCtfFigureOfMerit": score,
        "rlnCtfMaxResolution": _NO_FIT if math.isinf(limit) else limit,
    }
    if phase:
        cells["rlnPhaseShift"] = round(math.degrees(phase), 6)
    voltage = re.search(r"acceleration voltage: (\d+\.?\d*)", text)
    cells_or_none = {name: value if math.isfinite(value) else None for name, value in cells.items()}
    return MicrographRow(cells_or_none, {"rlnVoltage": float(voltage[1])} if voltage else {})


def read_ctf_fit(path: Path) -> CtfFit:
    """Return the spectrum and the fitted curve from CTFFIND's _avrot.txt file."""
    rows = _ctffind_rows(_whole_lines(path))[:5]
    if len(rows) < 5 or len(set(map(len, rows))) > 1:
        raise IncompleteFile("its curves are not all there")
    frequency, _, spectrum, fit, correlation = np.array(rows)
    return CtfFit(frequency, spectrum, fit, correlation)


def parse_coordinates(data: bytes) -> Array:
    """Return the x and y of each particle in one micrograph's file of picks or of extracted particles."""
    blocks = Star(data).blocks.values()
    table = next((each.numbers() for each in blocks if "rlnCoordinateX" in each.labels), {})
    if not blocks and data.strip() and b"data_" not in data:
        raise Damaged("it holds no STAR table. Pick this micrograph again")
    picks = np.column_stack([table.get(f"rlnCoordinate{axis}", ()) for axis in "XY"])
    return np.asarray(picks[np.isfinite(picks).all(axis=1)])


def read_picks(path: Path) -> MicrographRow:
    """Return the number of picks and their mean score. The file is empty if nothing was picked."""
    block = next(iter(Star(whole_file(path)).blocks.values()), Block(""))
    table = block.numbers()
    cells: dict[str, Any] = {"rlnGroupNrParticles": len(table.get("rlnCoordinateX", ()))}
    merits = table.get("rlnAutopickFigureOfMerit", np.zeros(0))
    if len(merits := merits[np.isfinite(merits) & (merits != -999)]):  # -999 marks a pick made by hand
        cells["rlnAutopickFigureOfMerit"] = round(float(merits.mean()), 6)
    return MicrographRow(cells, {})


def _word(cell: Any) -> str:
    text = "nan" if cell is None else str(cell)
    quote = "'" if '"' in text else '"'
    return f"{quote}{text}{quote}" if _NEEDS_QUOTES.search(text) else text


def _table(name: str, rows: Sequence[Mapping[str, Any]]) -> str:
    """Return a block with the columns that all the rows have."""
    labels = [label for label in rows[0] if all(label in row for row in rows)]
    lines = [f"_{label} #{number}" for number, label in enumerate(labels, 1)]
    lines += (" ".join(_word(row[label]) for label in labels) for row in rows)
    return f"\ndata_{name}\n\nloop_\n" + "\n".join(lines) + "\n\n"


def write_subset(records: Sequence[Sequence[MicrographRow]], chosen: Array, path: Path) -> int:
    """Write the chosen micrographs, and return their number. Each has its own job's row, then those of related jobs.

    A micrograph is left out if it lacks its optics or one of the job's columns, as it may until the job has ended.
    """
    required = set().union(*(own.cells for own, *_ in records))
    groups, rows = {}, []
    for related, is_chosen in zip(records, chosen, strict=True):
        cells = related[0].cells | dict(ChainMap(*(each.cells for each in related)))
        if optics := next((each.optics for each in related if _GROUP in each.optics), None):
            groups[optics[_GROUP]] = optics
        # RELION 3.0 has no optics table, and keeps those values in each row.
        if is_chosen and (optics or "rlnMagnification" in cells) and required <= cells.keys():
            rows.append(cells)
    if not rows:
        raise MonitorError(
            "None of the accepted micrographs has its optics group and all its columns yet. Wait until this job has "
            "written its table. The table of the job that corrected their motion also serves, if that job is open."
        )
    tables = {"optics": [groups[key] for key in sorted(groups)], "micrographs": rows}
    text = "".join(f"\n# version 30001\n{_table(*each)}" for each in tables.items()) if groups else _table("", rows)
    path.write_text(text, encoding="utf-8", newline="")
    return len(rows)
