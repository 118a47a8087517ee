"""The directional FSC of a run's half maps: its curves, its resolution by direction, and its table."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from expmonitor.analysis.curves.decimation import Trace
from expmonitor.analysis.maps.directional import HALF_ANGLE, DirectionalFsc, directional_fsc
from expmonitor.analysis.particles.directions import CELLS
from expmonitor.charts.chart import GREY, Chart, Guide, LegendEntry
from expmonitor.charts.context import PlotContext
from expmonitor.charts.cryoem.fsc import FSC_THRESHOLDS, HALVES_FSC, offer_halves
from expmonitor.charts.cryoem.one_run import by_frequency, run_line, subject
from expmonitor.charts.cryoem.poses import sphere_chart
from expmonitor.charts.drawing.colours import part_colour
from expmonitor.charts.drawing.scales import length_text
from expmonitor.charts.maps.half_maps import find_halves, halves_of
from expmonitor.charts.maps.masks import fsc_mask
from expmonitor.charts.spec import ChartKind, Offer, Page
from expmonitor.charts.tables import ReportTable
from expmonitor.model.errors import MonitorError
from expmonitor.model.run import Run

_THRESHOLD = FSC_THRESHOLDS[0]


class Directional(NamedTuple):
    """A run's directional FSC, and the words that describe it."""

    fsc: DirectionalFsc
    unit: str
    masking: str  # "masked" or "unmasked"
    caveats: tuple[str, ...]

    def length(self, direction: int) -> str:
        """Return the resolution in one direction as text, without its unit."""
        return "unresolved" if np.isnan(length := self.fsc.resolution[direction]) else length_text(length)

    @property
    def span(self) -> str:
        """Return the best and the worst resolution as text."""
        return f"{self.length(self.fsc.best)} to {self.length(self.fsc.worst)}"

    @property
    def notes(self) -> tuple[str, ...]:
        """Return a line on the anisotropy, if there is any, followed by how the resolution was measured."""
        x, y, z = CELLS.centres[self.fsc.worst]
        anisotropy = f"anisotropic: {self.span} {self.unit}, worst along ({x:z.2f}, {y:z.2f}, {z:z.2f})"
        return *[anisotropy] * self.fsc.is_anisotropic, *self.caveats, f"cones of {HALF_ANGLE}° half-angle"


def measure(context: PlotContext, run: Run) -> Directional:
    """Return the directional FSC of the run's half maps, under the mask that the user has chosen, if any."""
    halves = halves_of(run, context.all_runs, run.name)
    mask = fsc_mask(context, choice) if (choice := context.fsc_masks.get(halves.first[0])) else None

    def compute() -> Directional:
        a, b = halves.load(context.maps)
        first, second = a.finite, b.finite
        if mask:
            weights = mask.values(a, b)
            first, second = first * weights, second * weights
        fsc = directional_fsc(first, second, a.voxel, _THRESHOLD, a.axes)
        if np.isnan(fsc.resolution).all():
            raise MonitorError(f"The half maps of {run.name} agree in no direction. Check that they are a pair.")
        caveats = [b.note, f"mask: {mask.label}, without correction" if mask else ""]
        if halves.is_filtered:
            caveats.append("filtered halves: not the job's own resolution")
        if (fsc.correlation[fsc.best, 1:] >= _THRESHOLD).all():
            caveats.append("the best is at Nyquist")
        return Directional(fsc, a.unit, "masked" if mask else "unmasked", tuple(filter(None, caveats)))

    return context.maps.cached(("directional", *halves, mask and mask.version), compute)


def curves_chart(context: PlotContext) -> Chart:
    """Return the band of all cones' curves, with the overall curve and those of the best and the worst direction."""
    owner = subject(context)
    found = measure(context, owner.run)
    fsc, line = found.fsc, partial(run_line, owner, x=found.fsc.frequency)
    low, high = (Trace(fsc.frequency, bound(fsc.correlation, axis=0)) for bound in (np.min, np.max))
    lines, legend = [line("overall", y=fsc.overall, band=(low, high), colour=GREY)], []
    for at, (name, direction) in enumerate({"best": fsc.best, "worst": fsc.worst}.items()):
        lines.append(line(name, y=fsc.correlation[direction], colour=part_colour(at)))
        unit = "" if np.isnan(fsc.resolution[direction]) else f" {found.unit}"
        legend.append(LegendEntry(f"{name}: {found.length(direction)}{unit}", part_colour(at)))
    legend += [LegendEntry("overall", GREY), LegendEntry("all directions", f"{GREY}55", filled=True)]
    title, guides = f"Directional FSC ({found.masking}, by expmonitor)", (Guide("y", _THRESHOLD, str(_THRESHOLD)),)
    chart = by_frequency(title, "correlation", lines, None, found.unit, guides=guides, notes=found.notes)
    return replace(chart, legend=tuple(legend), legend_has_results=True)


def resolution_chart(context: PlotContext) -> Chart:
    """Return the resolution by direction, in the projection of the viewing directions."""
    owner = subject(context)
    found = measure(context, owner.run)
    lengths = found.fsc.resolution
    # The scale has a least width, or the noise of an isotropic map would look like anisotropy.
    levels = float(np.nanmin(lengths)), float(max(np.nanmax(lengths), 1.5 * np.nanmin(lengths)))
    title, quantity = f"Resolution by direction ({found.masking}, by expmonitor)", f"{found.unit} at FSC {_THRESHOLD}"
    chart = sphere_chart(title, owner.label, "directional_resolution", lengths, levels, quantity)
    return chart.with_notes(*found.notes)


def resolution_table(context: PlotContext, run: Run) -> ReportTable | None:
    """Return a row for each direction, with its unit vector and resolution, or None if the run has no half maps."""
    if not find_halves(run, context.all_runs):
        return None
    found = measure(context, run)
    if found.unit != "Å":
        raise MonitorError(f"The half maps of {run.name} have no pixel size. Write it into their headers.")
    lengths = [None if np.isnan(length) else length for length in found.fsc.resolution.tolist()]
    return ReportTable.from_columns(dict(zip("xyz", CELLS.centres.T.tolist(), strict=True), resolution=lengths))


_OFFERS = (Offer(Page.DIAGNOSTICS, 33, offer_halves),)
_kind = partial(ChartKind, offers=_OFFERS, slow=True, waiting="Comparing the halves in each direction…")
KINDS = (
    _kind("directional_fsc", "Directional FSC", curves_chart),
    _kind("directional_resolution", "Resolution by direction", resolution_chart),
)
MASKED_KINDS = frozenset({HALVES_FSC, *(kind.name for kind in KINDS)})  # the charts that use the chosen mask
