"""Finds a run's two half maps, and loads them for the computations that need both."""

from collections.abc import Sequence
from typing import NamedTuple

from expmonitor.analysis.task import report_progress
from expmonitor.charts.maps.loaded_map import Map
from expmonitor.charts.maps.store import MapKey, MapStore
from expmonitor.model.errors import MonitorError
from expmonitor.model.previews import RIGHT_ANGLES
from expmonitor.model.run import Run


class HalfMaps(NamedTuple):
    """Two half maps. It is hashable, so `(name, *halves)` serves as a key in the `MapStore`."""

    first: MapKey
    second: MapKey
    fit: bool  # The halves were refined in separate runs, so they may have drifted apart.

    @property
    def is_filtered(self) -> bool:
        return self.first[1].is_filtered or self.second[1].is_filtered

    def load(self, maps: MapStore) -> tuple[Map, Map]:
        """Return both whole maps in one frame. Raise NotFetched, or MonitorError if their grids differ."""
        report_progress(0)
        a, b = maps.load(*self.first), maps.load(*self.second)
        if not a.shares_grid(b):
            raise MonitorError(
                f"The half maps lie on different grids: {self.first[1].file} is {grid_text(a)}, and "
                f"{self.second[1].file} is {grid_text(b)}. Use both halves of one reconstruction."
            )
        return maps.pair(self.first, self.second, self.fit)


def grid_text(loaded: Map) -> str:
    """Describe a map's grid, with its origin and cell angles where they are not the usual ones."""
    density, text = loaded.density, loaded.grid_text
    if any(density.origin):
        text += f" from ({', '.join(f'{at:.4g}' for at in density.origin)})"
    if density.angles != RIGHT_ANGLES:
        text += f" with angles {', '.join(f'{angle:.4g}°' for angle in density.angles)}"
    return text


def find_halves(run: Run, others: Sequence[Run]) -> HalfMaps | None:
    """Return the run's newest half map, preferably unfiltered, with the other half, which `others` may hold."""
    for own in sorted(run.volumes, key=lambda volume: (not volume.is_filtered, volume.step or 0))[::-1]:
        if not own.other_half or own.difference:
            continue
        for other in (run, *others):
            for theirs in reversed(other.volumes):
                if own.is_half_of(other.location, theirs) and (other.id != run.id or theirs.step == own.step):
                    # The order is fixed, so that selecting the other half does not fit them again.
                    first, second = sorted([(run.location, own), (other.location, theirs)], key=lambda key: key[0])
                    return HalfMaps(first, second, other.id != run.id and (own.step is not None or bool(run.series)))
    return None


def halves_of(run: Run, others: Sequence[Run], label: str) -> HalfMaps:
    """Return the run's half maps, or raise MonitorError that names the run by its `label`."""
    if not (halves := find_halves(run, others)):
        raise MonitorError(f"The other half of {label} is not open. Add the folder that holds both.")
    return halves
