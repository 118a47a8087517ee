"""A map in memory, whole or as a preview, with the values that are computed from it."""

from __future__ import annotations

import threading
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from expmonitor.analysis.maps import filtering, regridding, resampling, spectra
from expmonitor.analysis.maps.filtering import Filter
from expmonitor.analysis.maps.surface import SurfaceRenderer
from expmonitor.charts.chart import Span
from expmonitor.model.data import Array, Density, Volume, VolumeRole
from expmonitor.model.errors import MonitorError
from expmonitor.model.previews import RIGHT_ANGLES, File, Preview, PreviewRequest, Sampled, cell_axes

UNFILTERED = VolumeRole.MASK, VolumeRole.LOCAL_RESOLUTION, VolumeRole.STACK


class NotFetched(Exception):
    """Raised when a chart needs a file that is downloaded only on demand."""

    sample: PreviewRequest | None = None  # the part to read, if even an export does not need the whole file

    def __init__(self, location: str, file: str) -> None:
        super().__init__(f"{file} has not been fetched yet.")
        self.location, self.file = location, file


class WholeNotFetched(NotFetched):
    """Raised when the whole map is needed, so that a preview is not enough."""


class PreviewNotFetched(NotFetched):
    """Raised when a part of a map would be enough, but has not been read yet."""


class SampleNotFetched(PreviewNotFetched):
    """Raised when a sample of a large table is needed. The sampled rows are the only plane of its layout."""

    sample = PreviewRequest(((2, 0.5),))


def contrast(values: Array, signed: bool) -> Span:
    """Return display levels that ignore a few extreme values. Signed levels are symmetric about zero."""
    values = values[np.isfinite(values)]
    if not len(values):
        return 0.0, 1.0
    low, high = np.quantile(values, [0.002, 0.9995]).tolist()
    if low == high:
        low, high = float(values.min()), float(values.max())
    if signed:
        return (-reach, reach) if (reach := max(-low, high)) else (-1.0, 1.0)
    return (low, high) if low < high else (low, low + max(1.0, abs(low)))


class Map:
    """A loaded density that caches what is computed from it. Computing is slow, so only workers use a Map."""

    preview_of: File | None = None  # set if this is only a preview of that file
    filter = Filter()  # that was applied to the voxels

    def __init__(
        self, density: Density, signed: bool = False, note: str = "", role: VolumeRole = VolumeRole.MAP
    ) -> None:
        self.density, self.data, self.signed, self.note = density, density.data, signed, note
        self.role = role
        self.voxel = density.voxel_size or (1.0, 1.0, 1.0)
        self.axes = cell_axes(density.angles)
        self.unit = "Å" if density.voxel_size else "voxels"
        self._projections: dict[int, Array] = {}
        self._descriptions: dict[bool, tuple[Span, Array, Span]] = {}
        self._filtering = threading.Lock()
        self._transform: Array | None = None  # kept for the filters
        self._filtered: Map | None = None

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in (self.data, self._transform, self._filtered) if part is not None)

    @property
    def filter_note(self) -> str:
        """Return the note that must be shown with a filtered map, or else an empty string."""
        return f"Filtered: {self.filter.text(self.unit)}" if any(self.filter) else ""

    @property
    def grid_text(self) -> str:
        """Return the box and the pixel size as text."""
        sizes = [f"{size:.4g}" for size in self.voxel]
        spacing = f"at {sizes[0] if len(set(sizes)) == 1 else '×'.join(sizes)} Å"
        return f"{'×'.join(map(str, self.data.shape))} {spacing if self.density.voxel_size else 'with no pixel size'}"

    def prepare_filter(self) -> Array:
        """Return the Fourier transform from which every filter starts, computing it only once."""
        with self._filtering:
            if self._transform is None:
                self._transform = spectra.transform(self.finite)
            return self._transform

    def filtered(self, chosen: Filter) -> Map:
        """Return the filtered map, or this one if it is not a density. Only the latest result is kept."""
        if not any(chosen) or self.role in UNFILTERED:
            return self
        half = self.prepare_filter()
        with self._filtering:
            if not self._filtered or self._filtered.filter != chosen:
                self._filtered = None  # frees its memory first
                data = filtering.filtered(half, self.data.shape, self.voxel, self.axes, chosen)
                self._filtered = Map(replace(self.density, data=data), self.signed, self.note, self.role)
                self._filtered.filter = chosen
            return self._filtered

    def stride(self, axis: int, position: float) -> int | None:
        """Return the spacing of a plane's known voxels: 1 if it is exact, or None if it has not been read."""
        return 1

    @cached_property
    def sample(self) -> Array:
        """Return the finite values of all voxels, or of a million random ones."""
        flat = self.data.ravel("K")
        values = flat if flat.size <= 1 << 20 else flat[np.random.default_rng(0).integers(flat.size, size=1 << 20)]
        return values[np.isfinite(self._blanked(values))]

    def _blanked(self, values: Array) -> Array:
        """Replace a local resolution of 0, which means that none was computed, with NaN."""
        return np.where(values > 0, values, np.nan) if self.role == VolumeRole.LOCAL_RESOLUTION else values

    def _described(self, projection: bool) -> tuple[Span, Array, Span]:
        if projection not in self._descriptions:
            values = (
                np.concatenate([self.section(axis, None).ravel() for axis in range(3)]) if projection else self.sample
            )
            values = values[np.isfinite(values)]
            levels = (0.0, 1.0) if self.role == VolumeRole.MASK else contrast(values, self.signed)
            low, high = float(values.min(initial=levels[0])), float(values.max(initial=levels[1]))
            span = (-max(-low, high), max(-low, high)) if self.signed else (low, high)
            self._descriptions[projection] = levels, np.histogram(values.astype(float), 80, span)[0], span
        return self._descriptions[projection]

    def levels_for(self, projection: bool) -> Span:
        """Return the automatic contrast of slices or of projections."""
        return self._described(projection)[0]

    def histogram(self, projection: bool) -> tuple[Array, Span]:
        """Return the histogram's counts, and the range of values that it covers."""
        return self._described(projection)[1:]

    @cached_property
    def _is_finite(self) -> bool:
        return bool(np.isfinite(self.data.min()) and np.isfinite(self.data.max()))

    @property
    def finite(self) -> Array:
        """Return the voxels, with NaN and infinities replaced by zero."""
        return self.data if self._is_finite else np.nan_to_num(self.data, posinf=0, neginf=0)

    def section(self, axis: int, position: float | None) -> Array:
        """Return the plane across `axis` at a fraction of the box, or for None the mean along the axis."""
        if position is not None:
            return self._blanked(np.array(np.moveaxis(self.data, axis, 0)[self.index(axis, position)]))
        if axis not in self._projections:
            mean = self.finite.mean(axis=axis)
            if self.role == VolumeRole.LOCAL_RESOLUTION:  # over the computed voxels only
                mean = mean / self._blanked((self.finite > 0).mean(axis=axis))
            self._projections[axis] = mean
        return self._projections[axis]

    def index(self, axis: int, position: float) -> int:
        """Return the index of the plane at a fraction of the box."""
        return min(max(0, int(position * self.data.shape[axis])), self.data.shape[axis] - 1)

    @cached_property
    def renderer(self) -> SurfaceRenderer:
        """Return the renderer of this map's isosurfaces."""
        if self.role == VolumeRole.LOCAL_RESOLUTION:
            raise MonitorError("A map of local resolution is not a density, so it has no surface.")
        renderer = SurfaceRenderer(self.finite, self.voxel, self.axes)
        if self.role == VolumeRole.MASK:
            renderer.default_level, renderer.span = 0.5, (0.0, 1.0)
        return renderer

    def rectangular(self) -> Map:
        """Return this map, resampled onto a rectangular grid if its cell is skewed."""
        if self.density.angles == RIGHT_ANGLES:
            return self
        density = regridding.rectangular(replace(self.density, data=self.finite))
        return Map(density, self.signed, self.note, self.role)

    @cached_property
    def principal(self) -> resampling.Pose:
        """Return the pose that aligns the map with its principal axes."""
        return resampling.principal_pose(self.rectangular().finite, self.voxel)

    @cached_property
    def spectrum(self) -> tuple[Array, Array, Array]:
        """Return the frequencies, the power at each, and a sample of the Fourier amplitudes."""
        half = spectra.transform(self.finite) if self._transform is None else self._transform
        amplitudes = np.abs(half.ravel()[:: (half.size >> 19) | 1])
        return *spectra.power_spectrum(half, self.data.shape, self.voxel, self.axes), amplitudes

    def moved(self, pose: resampling.Pose, note: str) -> Map:
        """Return a copy that is resampled in another pose."""
        source = self.rectangular()
        data = resampling.moved(source.finite, self.voxel, pose)
        moved = Map(Density(data, self.density.voxel_size, source.density.origin), self.signed, note, self.role)
        moved.filter = self.filter
        return moved

    def shares_angles(self, other: Map) -> bool:
        return bool(np.allclose(self.density.angles, other.density.angles, rtol=0, atol=0.05))

    def shares_origin(self, other: Map) -> bool:
        return bool(np.allclose(self.density.origin, other.density.origin, rtol=0, atol=0.01 * min(self.voxel)))

    def shares_grid(self, other: Map) -> bool:
        """Return whether the voxels of the two maps lie at the same places."""
        same_size = self.data.shape == other.data.shape and bool(np.allclose(self.voxel, other.voxel, rtol=1e-3))
        return same_size and self.shares_angles(other) and self.shares_origin(other)

    def save(self, path: Path) -> None:
        """Write the map as an MRC file of mode 2, with a label that names its filter."""
        import mrcfile

        with mrcfile.new(path, np.ascontiguousarray(self.finite.T, np.float32)) as file:
            file.voxel_size = self.density.voxel_size or 0
            file.header.origin = self.density.origin
            file.header.cellb = self.density.angles
            if self.filter_note:  # A label holds 80 characters of ASCII.
                file.add_label(self.filter_note.replace("Å", "A").replace("²", "^2")[:80])


class PreviewMap(Map):
    """The parts of a remote map that have been read. Anything that needs other parts raises NotFetched."""

    def __init__(self, location: str, volume: Volume, preview: Preview) -> None:
        layout = preview.layout
        unknown = np.broadcast_to(np.float32(np.nan), layout.shape)  # it has the map's shape, and takes no memory
        density = Density(unknown, layout.voxel_size, layout.origin, layout.note, layout.angles)
        thinned = f", 1 voxel in {preview.coarse.stride} each way" if preview.coarse else ""
        super().__init__(density, volume.difference, f"Preview{thinned}", volume.role)
        self.preview_of: File = location, volume.file
        self.preview = preview

    @property
    def nbytes(self) -> int:
        return sum(part.values.nbytes for part in (*self.preview.planes.values(), self.preview.coarse) if part)

    def _plane(self, axis: int, position: float) -> Sampled | None:
        index, coarse = self.index(axis, position), self.preview.coarse
        found = [self.preview.planes.get((axis, index))]
        if coarse and index % coarse.stride == 0:
            found.append(Sampled(coarse.values.take(index // coarse.stride, axis), coarse.stride))
        return min(filter(None, found), key=lambda plane: plane.stride, default=None)

    def stride(self, axis: int, position: float) -> int | None:
        return plane.stride if (plane := self._plane(axis, position)) else None

    def section(self, axis: int, position: float | None) -> Array:
        """Return a plane at full size. In a coarse plane, each voxel takes the nearest value that was read."""
        if position is None:
            raise WholeNotFetched(*self.preview_of)
        if not (plane := self._plane(axis, position)):
            raise PreviewNotFetched(*self.preview_of)
        edges = zip(np.delete(self.data.shape, axis), plane.values.shape, strict=True)
        nearest = (np.minimum((np.arange(edge) + plane.stride // 2) // plane.stride, read - 1) for edge, read in edges)
        return self._blanked(plane.values[np.ix_(*nearest)])

    @cached_property
    def sample(self) -> Array:
        """Return the values of each axis's most central plane, so that a slider does not change the contrast."""
        planes = self.preview.planes
        inwards = sorted(planes, key=lambda key: -abs(key[1] - self.data.shape[key[0]] // 2))
        parts = {axis: planes[axis, index] for axis, index in inwards}.values() or filter(None, [self.preview.coarse])
        values = np.concatenate([np.zeros(0, np.float32), *(part.values.ravel() for part in parts)])
        return values[np.isfinite(self._blanked(values))]

    @property
    def finite(self) -> Array:
        raise WholeNotFetched(*self.preview_of)

    @cached_property
    def _coarse(self) -> Map:
        if not (coarse := self.preview.coarse):
            raise PreviewNotFetched(*self.preview_of)
        x, y, z = (size * coarse.stride for size in self.voxel)
        return Map(Density(coarse.values, (x, y, z), angles=self.density.angles), self.signed, role=self.role)

    @cached_property
    def renderer(self) -> SurfaceRenderer:
        return self._coarse.renderer

    @cached_property
    def principal(self) -> resampling.Pose:
        """Return the coarse copy's principal axes, which are accurate enough for its surface."""
        return self._coarse.principal
