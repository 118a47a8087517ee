"""How monitors appear in a terminal or a notebook: short descriptions, tables and progress bars."""

from __future__ import annotations

import io
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from html import escape
from typing import TYPE_CHECKING, Any

from expmonitor.model.files import counted
from expmonitor.model.location import Location
from expmonitor.model.run import Run
from expmonitor.sync.fetch.queue import Progress

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from expmonitor.charts.chart import StyledRun

_MOST_ROWS = 30


@contextmanager
def progress_bars() -> Iterator[Callable[[str, Progress], None]]:
    """Yield a function that shows a host's progress, once it takes a while and if anybody can see it."""
    bars: dict[str, Any] = {}
    drawing = threading.Lock()

    def show(host: str, progress: Progress) -> None:
        from tqdm import tqdm

        with drawing:
            if host not in bars:
                is_hidden = False if "ipykernel" in sys.modules else None  # None hides it unless on a terminal.
                bars[host] = tqdm(desc=host, unit="B", unit_scale=True, delay=0.3, disable=is_hidden, leave=False)
            bar = bars[host]
            bar.total = progress.total
            bar.set_postfix_str("".join(filter(str.isprintable, progress.name[-30:])), refresh=False)
            bar.update(progress.done - bar.n)

    try:
        yield show
    finally:
        for bar in bars.values():
            bar.close()


def shown_in_notebooks(figure: Figure) -> Figure:
    """Make a figure appear as a picture in a notebook, even one that has not loaded pyplot."""
    figure.__dict__["_repr_png_"] = partial(_png, figure)
    return figure


def _png(figure: Figure) -> bytes:
    figure.savefig(file := io.BytesIO(), format="png", dpi=120, facecolor="white")
    return file.getvalue()


def _state_text(run: Run) -> str:
    return " ⚠ ".join([run.state, *(alert.kind for alert in run.alerts)])


def runs_text(locations: Sequence[Location], runs: Sequence[Run], problems: Sequence[str]) -> str:
    """Return one line that says where some runs are, and how many are in each state."""
    places = ", ".join(map(str, locations[:2])) + (f" and {len(locations) - 2} more" if len(locations) > 2 else "")
    states = ", ".join(f"{count} {state}" for state, count in Counter(map(_state_text, runs)).most_common())
    text = f"{places}: {counted(len(runs), 'run')}" + (f" ({states})" if states else "")
    return f"{text}; {counted(len(problems), 'problem')}, see .problems" if problems else text


def _html(heading: str, columns: Sequence[str], rows: Sequence[Iterable[object]], notes: Sequence[str]) -> str:
    def row(cells: Iterable[object], tag: str) -> str:
        texts = ("" if cell is None else f"{cell:.6g}" if isinstance(cell, float) else str(cell) for cell in cells)
        return "<tr>" + "".join(f"<{tag}>{escape(text[:200])}</{tag}>" for text in texts) + "</tr>"

    table = row(columns, "th") + "".join(row(cells, "td") for cells in rows[:_MOST_ROWS])
    more = [f"{len(rows) - _MOST_ROWS:,} more rows are not shown."] if len(rows) > _MOST_ROWS else []
    footer = "".join(f"<p>{escape(note)}</p>" for note in (*more, *notes[:5]))
    return f"<p><b>{escape(heading)}</b></p><table>{table}</table>{footer}"


def runs_html(locations: Sequence[Location], listed: Sequence[StyledRun], problems: Sequence[str]) -> str:
    """Return a table of runs for a notebook, with the parameters that differ and the main result."""
    from expmonitor.analysis.parameters import differing
    from expmonitor.charts.compare.results import default_objective

    runs = [each.run for each in listed]
    keys, metrics = differing(runs)[:8], default_objective(runs)[:1]
    rows = [
        (label, _state_text(run), run.step, *map(run.params.get, keys), *(_last_value(run, name) for name in metrics))
        for run, label, _ in listed
    ]
    return _html(runs_text(locations, runs, ()), ("name", "state", "step", *keys, *metrics), rows, problems)


def run_html(run: Run) -> str:
    """Return a table of one run's metrics for a notebook."""
    rows = [(name, len(series), _last_value(run, name)) for name, series in run.series.items()]
    notes = [*(alert.text for alert in run.alerts if alert.text not in run.evidence), *run.problems]
    return _html(f"{run.location}: {_state_text(run)}. {run.evidence}", ("metric", "points", "last"), rows, notes)


def _last_value(run: Run, name: str) -> float | None:
    series = run.series.get(name)
    return float(series.values[-1]) if series and series.values.ndim == 1 else None
