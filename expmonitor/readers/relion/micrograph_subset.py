"""Writes a selection of micrographs as a STAR file that RELION can read."""

import re
from collections import ChainMap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from expmonitor.model.data import Array
from expmonitor.model.errors import MonitorError
from expmonitor.readers.relion.micrograph_files import MicrographRow

_GROUP = "rlnOpticsGroup"
_NEEDS_QUOTES = re.compile(r"""\s|^(?:$|[_#'"$;]|data_|loop_)""")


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
