"""What the user has set for one chart alone."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class OwnOptions:
    """None leaves a choice to the options of all charts."""

    x: str | None = None
    log_x: bool = False
    log_y: bool | None = None
    span: float | None = None  # as in `PlotOptions`
    span_x: str = "step"  # the x along which `span` was measured
