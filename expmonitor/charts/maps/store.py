"""The memory cache of loaded maps, and of the fits and differences that are computed from them."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from expmonitor.analysis.maps import regridding, resampling
from expmonitor.charts.maps.loaded_map import Map, NotFetched, PreviewMap, PreviewNotFetched, WholeNotFetched
from expmonitor.model.data import Array, Volume, VolumeRole
from expmonitor.model.errors import MonitorError

T = TypeVar("T")
MapKey = tuple[str, Volume]  # a run's location, and a map of that run

BUDGET = 1536 << 20
_MOST_MAPS = 64
_RESULT_BYTES = 8 << 20


class MapStore:
    """A least-recently-used cache that all workers share. The two newest entries stay even over the budget."""

    def __init__(self, budget: int = BUDGET) -> None:
        self._budget = budget
        self._entries: OrderedDict[Any, tuple[Any, int]] = OrderedDict()
        self._lock = threading.Lock()
        self._making: dict[Hashable, threading.Lock] = {}

    @property
    def size(self) -> int:
        return sum(size for _, size in self._entries.values())

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return the value under `key`. Only one thread calls `make` if it is missing."""
        with self._lock:
            making = self._making.setdefault(key, threading.Lock())
        try:
            with making:  # a second thread waits for the first one's result
                known = self._entries.get(key)
                value = known[0] if known else make()
                with self._lock:
                    self._entries[key] = value, _bytes_of(value)
                    self._entries.move_to_end(key)
                    while len(self._entries) > 2 and (self.size > self._budget or len(self._entries) > _MOST_MAPS):
                        self._entries.popitem(last=False)
                return value
        finally:
            self._making.pop(key, None)

    def load(self, location: str, volume: Volume) -> Map:
        """Return the whole map. Raise NotFetched if it has not been downloaded."""
        if volume.version is None:
            raise (NotFetched if volume.stack else WholeNotFetched)(location, volume.file)
        if volume.overwritten or volume.difference:  # a live run's past versions would only fill the budget
            self._drop_other_versions(location, volume)
        return self.cached((location, volume), lambda: Map(volume.load(), volume.difference, role=volume.role))

    def best(self, location: str, volume: Volume) -> Map:
        """Return the whole map, or else its preview. Use the result only for display."""
        if volume.version is not None:
            return self.load(location, volume)
        if (preview := volume.preview) is None:
            raise PreviewNotFetched(location, volume.file)
        self._drop_other_versions(location, volume)  # each part that arrives makes a new version
        return self.cached((location, volume), lambda: PreviewMap(location, volume, preview.load()))

    def _drop_other_versions(self, location: str, volume: Volume) -> None:
        with self._lock:
            for key in list(self._entries):
                sources = [key] if isinstance(key[1], Volume) else [part for part in key if isinstance(part, tuple)]
                if any(at == location and old.file == volume.file and old != volume for at, old in sources):
                    del self._entries[key]

    def fitted(self, fixed: MapKey, moving: MapKey) -> Map:
        """Return `moving` fitted onto `fixed`, with a note of the rotation, shift and correlation."""

        def make() -> Map:
            reference, other = (each.rectangular() for each in self.pair(fixed, moving))
            pose, correlation = resampling.fit(reference.finite, other.finite, reference.voxel)
            done = f"turned {pose.degrees:.0f}°"
            if pose.mirrored:
                done = f"mirrored, {done}"
            shift = f"moved {np.linalg.norm(pose.shift):.1f} {other.unit}"
            notes = other.note, f"fitted first: {done}, {shift}; r = {correlation:.2f}"
            return other.moved(pose, "; ".join(filter(None, notes)))

        return self.cached(("fitted", fixed, moving), make)

    def difference(self, first: MapKey, second: MapKey, fit: bool) -> Map:
        """Return the first map minus the second. A map of another run is first brought to the same grey scale."""

        def make() -> Map:
            a, b = self.pair(first, second, fit)
            data, scaling = (a.data - b.data, "") if _share_grey_scale(first, second) else _scaled_difference(a, b)
            note = "; ".join(filter(None, (scaling, b.note)))
            shown = "; ".join(filter(None, (note, a.density.note)))
            return Map(replace(a.density, data=data, note=shown), signed=True, note=note)

        return self.cached(("difference", first, second, fit), make)

    def pair(self, first: MapKey, second: MapKey, fit: bool = False) -> tuple[Map, Map]:
        """Return two maps on one grid. The second one's note says how it was resampled or fitted."""
        a, b = self.load(*first), self.load(*second)
        if not a.shares_grid(b):
            a, b = self.cached(("regridded", first, second), partial(_on_one_grid, a, b))
        return (a.rectangular(), self.fitted(first, second)) if fit else (a, b)


def _share_grey_scale(first: MapKey, second: MapKey) -> bool:
    """Return whether the maps' values are comparable as they are: in one run, in two halves, or in fixed units."""
    (location, volume), (other_location, other) = first, second
    if location == other_location or volume.role in (VolumeRole.MASK, VolumeRole.LOCAL_RESOLUTION):
        return True
    return volume.is_half_of(other_location, other) or other.is_half_of(location, volume)


def _scaled_difference(a: Map, b: Map) -> tuple[Array, str]:
    """Return `a` minus `b` on the grey scale of `a`, and a note of the scaling."""
    factor, offset = regridding.grey_scale(a.data, b.data)
    data = b.data * np.float32(-factor)
    data += a.data
    data -= np.float32(offset)
    is_visible = abs(offset) > 1e-4 * np.abs(a.sample).max(initial=0)
    return data, f"second map scaled by {factor:.4g}" + (f", offset {offset:+.3g}" if is_visible else "")


def _bytes_of(value: object) -> int:
    if isinstance(value, Map):  # its sample, surface and spectrum are counted with it
        return value.nbytes + 3 * _RESULT_BYTES
    parts = value if isinstance(value, tuple) else ()
    return _RESULT_BYTES + sum(_bytes_of(part) for part in parts if isinstance(part, Map))


def _on_one_grid(a: Map, b: Map) -> tuple[Map, Map]:
    if not (a.density.voxel_size and b.density.voxel_size):
        raise MonitorError(
            f"The maps lie on different grids ({a.grid_text} and {b.grid_text}), and cannot be resampled. "
            "Write the pixel size into the header."
        )
    a, b = a.rectangular(), b.rectangular()
    common = regridding.common_grid(replace(a.density, data=a.finite), replace(b.density, data=b.finite))
    first = Map(common.first, a.signed, role=a.role)
    note = f"resampled to {first.grid_text}, {'by their origins' if common.by_origin else 'centre on centre'}"
    return first, Map(common.second, b.signed, note, b.role)
