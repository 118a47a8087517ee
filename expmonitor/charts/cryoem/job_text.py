"""Short texts that sum up a job's result."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

from expmonitor.charts.drawing.scales import length_text
from expmonitor.charts.tables import printable
from expmonitor.model.files import counted
from expmonitor.model.run import Run


def known_number(values: Mapping[str, Any], key: str) -> float | None:
    """Return the value under the key if it is a finite number, and otherwise None."""
    value = values.get(key)
    return float(value) if isinstance(value, Real) and math.isfinite(value) else None


def symmetry_text(run: Run) -> str:
    """Return the run's point group, or "" if it is not known."""
    return printable(str(run.summary.get("symmetry") or ""))


def job_type(run: Run) -> str:
    """Return the type of a project's job, or "" if its path already gives that."""
    return printable(run.kind) if run.project and run.kind not in run.location else ""


def summary_text(run: Run) -> str:
    """Return a text such as "3.32 Å, 403 particles, D7". Without particles, micrographs are counted."""
    parts = []
    if resolution := known_number(run.summary, "resolution"):
        parts.append(f"{length_text(resolution)} Å")
    if (particles := known_number(run.summary, "particles")) is not None:
        parts.append(counted(round(particles), "particle"))
    elif (series := known_number(run.summary, "tilt_series")) is not None:
        parts.append(f"{series:,.0f} tilt series")
    elif (micrographs := known_number(run.summary, "micrographs")) is not None:
        parts.append(counted(round(micrographs), "micrograph"))
    return ", ".join(filter(None, [*parts, symmetry_text(run)]))


def summary_details(run: Run) -> list[str]:
    """Return the facts that `summary_text` leaves out, and the job's progress."""
    parts = list(filter(None, [job_type(run)]))
    micrographs = known_number(run.summary, "micrographs")
    if micrographs is not None and known_number(run.summary, "particles") is not None:
        parts.append(counted(round(micrographs), "micrograph"))
    if pixel_size := known_number(run.summary, "pixel_size"):
        parts.append(f"{pixel_size:.4g} Å/pixel")
    if box := known_number(run.summary, "box"):
        parts.append(f"box {box:.0f}")
    if (b_factor := known_number(run.summary, "b_factor")) is not None:
        parts.append(f"B-factor {b_factor:.1f} Å²")
    doing = "" if run.state.ended or run.gone else printable(run.doing)
    if run.step and not doing.startswith(f"{run.step_name} "):  # which tells the step in progress
        parts.append(f"{run.step_name} {run.step:,.0f}" + (f" of {run.last_step:,.0f}" if run.last_step else ""))
    if doing:
        parts.append(doing)
    return parts
