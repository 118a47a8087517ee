"""Galleries of classes and of image stacks, for the Classes and Density tabs and for figures."""

import json
import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, replace

import numpy as np

from expmonitor.analysis.maps.surface import View
from expmonitor.charts.chart import Chart, Span
from expmonitor.charts.context import PlotContext
from expmonitor.charts.cryoem.one_run import subject
from expmonitor.charts.drawing.scales import length_text
from expmonitor.charts.maps.loaded_map import Map, NotFetched, PreviewMap, contrast
from expmonitor.charts.maps.montage import montage, thinned, thinning
from expmonitor.charts.maps.slices import PLANES, chosen_volume
from expmonitor.charts.maps.store import MapStore
from expmonitor.charts.spec import STORED_STEP, ChartKind, StoredArgument
from expmonitor.charts.tables import ReportTable
from expmonitor.model.cryoem import Classification
from expmonitor.model.data import Array, Table, Volume, VolumeRole
from expmonitor.model.errors import MonitorError
from expmonitor.model.previews import InView
from expmonitor.model.run import Run

ORDERS = {"share": "By share", "particles": "By particles", "resolution": "By resolution", "number": "By number"}
VIEWS = {"projection": "Projections", "slice": "Slices", "surface": "Surfaces"}
AXES = {"zyx": "Along z, y and x", "z": "Along z", "y": "Along y", "x": "Along x"}
MOST_TILES = 1000  # in a figure
_SURFACE_PIXELS = 200
_NO_SCALE = (1.0, 1.0), ""


@dataclass(frozen=True)
class GalleryOptions:
    """How classes are shown. The view, axes, position and level apply only to 3-D classes."""

    order: str = "share"
    view: str = "projection"
    axes: str = "zyx"
    position: float = 0.5  # of a slice, as a fraction of the box
    level: float = 1.0  # of the surfaces, as a multiple of the largest class's default level
    own_contrast: bool = False  # give each 2-D class its own contrast
    colours: str = "grey"  # not stored with the other options


DEFAULT_OPTIONS = GalleryOptions()


@dataclass(frozen=True, eq=False)
class ClassGallery:
    """The pictures of one iteration's classes, or of the images of a stack. Classes are numbered from 1."""

    classes: Classification
    order: Sequence[int]
    images: Mapping[int, Array]  # by class, indexed [across, up], with one pane above the other
    tiles: Mapping[int, Array]  # the same images as shades from 0 to 1
    panes: int
    note: str  # what the pictures show
    failures: Mapping[int, Exception]
    levels: Span | None  # the values of shades 0 and 1, if they are the same in all tiles
    quantity: str  # what those values measure
    pixel: tuple[float, float]  # the size of a tile's pixel
    unit: str  # of `pixel`; empty if the tiles differ in scale
    colours: str
    names: Sequence[str] = ()  # by class, where a class goes by its map's name and not by its number
    previews: tuple[InView, ...] = ()  # what is shown of the maps that have not been downloaded

    def name(self, number: int) -> str:
        """Return the label of a class's tile."""
        return self.names[number - 1] if self.names else str(number)


def _ordered(classes: Classification, order: str) -> Sequence[int]:
    """Return the class numbers with the best first and the unknown last."""
    if order == "number" or not has_shares(classes):
        return classes.numbers
    keys = {"share": -classes.shares, "particles": -classes.particles, "resolution": classes.resolution}
    return tuple((np.lexsort((-classes.shares, keys[order])) + 1).tolist())


def has_shares(classes: Classification) -> bool:
    """Return whether these are real classes, and not just the images of a stack."""
    return bool(np.isfinite(classes.shares).any())


def _stack_image(loaded: Map, index: int) -> Array:
    """Return an image with its first row at the top, as the programs that write such stacks show it."""
    if index >= (count := loaded.data.shape[2]):
        raise MonitorError(f"The stack of images has only {count}, fewer than the classes. Check the file.")
    return loaded.section(2, (index + 0.5) / count)[:, ::-1]


def _shared_levels(images: Mapping[int, Array], classes: Classification) -> Span:
    """Return one contrast for all classes. Nearly empty classes are mostly noise, so they are left out."""
    least = sum(classes.shares[number - 1] for number in images) / max(1, len(images)) / 4
    values = [image.ravel() for number, image in images.items() if not classes.shares[number - 1] < least]
    return contrast(np.concatenate(values) if values else np.zeros(0), False)


def _surface(loaded: Map, axis: int, level: float) -> Array:
    right, up = np.eye(3)[list(PLANES[axis])]
    turn = np.array([right, up, np.cross(right, up)])
    renderer, side = loaded.renderer, _SURFACE_PIXELS
    zoom = renderer.units_per_pixel(View(), side, side) / _pixel(loaded, is_surface=True)[0]
    return np.nan_to_num(renderer.render(level, View(turn, zoom, centre=np.zeros(3)), side, side).shade).T


def _pixel(loaded: Map, is_surface: bool) -> tuple[float, float]:
    """Return the size of a pixel of the map's tile. A surface's tile spans the box, as a slice's does."""
    if is_surface:
        side = loaded.data.shape[0] * max(loaded.voxel) / _SURFACE_PIXELS
        return side, side
    factor = thinning(loaded.data.shape[:2])
    return loaded.voxel[0] * factor, loaded.voxel[1] * factor


def _scale(loaded: Map, classes: Classification, options: GalleryOptions) -> tuple[tuple[float, float], str]:
    """Return a tile's pixel size, and its unit if one scale bar is valid for all its panes."""
    is_surface = options.view == "surface" and not classes.is_2d
    is_flat = classes.is_2d or is_surface or options.axes == "z"
    is_even = is_flat or math.isclose(min(loaded.voxel), max(loaded.voxel), rel_tol=1e-3)
    return (_pixel(loaded, is_surface), loaded.unit) if is_even else _NO_SCALE


def _panes(loaded: Map, options: GalleryOptions, level: float) -> Array:
    axes = ["xyz".index(name) for name in reversed(options.axes)]  # the first is on top
    if len(set(loaded.data.shape)) > 1 and (len(axes) > 1 or options.view == "surface"):
        raise MonitorError("This class's map is not a cube. View it in the Density tab.")
    if options.view == "surface":
        return np.hstack([_surface(loaded, axis, level) for axis in axes])
    position = options.position if options.view == "slice" else None
    return np.hstack([thinned(loaded.section(axis, position)) for axis in axes])


def _shades(image: Array, levels: Span) -> Array:
    return np.nan_to_num((image - levels[0]) / (levels[1] - levels[0])).clip(0, 1)


def _note(classes: Classification, options: GalleryOptions, level: float | None) -> str:
    if classes.is_2d:
        return "each at its own contrast" if options.own_contrast else "at one contrast"
    what = f"{VIEWS[options.view].lower()} {AXES[options.axes].lower()}"
    if options.view == "surface":
        return what if level is None else f"{what}, all at level {level:.3g}"
    where = f" at {options.position:.0%} of the box" if options.view == "slice" else ""
    return f"{what}{where}, at one contrast"


def gallery(
    maps: MapStore,
    location: str,
    classes: Classification,
    options: GalleryOptions,
    previews: bool = False,
    numbers: Sequence[int] | None = None,
) -> ClassGallery:
    """Draw all classes, or only `numbers`. A class that cannot be drawn is recorded in `failures`."""
    images: dict[int, Array] = {}
    failures: dict[int, Exception] = {}
    level, scales = None, set()
    for number in _ordered(classes, "share") if numbers is None else numbers:
        if not (volume := classes.volumes[number - 1]):
            continue
        try:
            loaded = (maps.best if previews else maps.load)(location, volume)
            scales.add(_scale(loaded, classes, options))
            if classes.is_2d:
                images[number] = thinned(_stack_image(loaded, number - 1))
                continue
            if level is None and options.view == "surface":
                level = options.level * loaded.renderer.default_level
            images[number] = _panes(loaded, options, level or 0)
        except (MonitorError, NotFetched) as error:
            failures[number] = error.with_traceback(None)
    own = classes.is_2d and options.own_contrast
    levels = _shared_levels(images, classes) if images and level is None and not own else None
    tiles = {
        number: _shades(image, levels or contrast(image, False)) if level is None else image
        for number, image in images.items()
    }
    panes, quantity = len(options.axes), "Voxel value" if options.view == "slice" else "Mean along the axis"
    if classes.is_2d:
        panes, quantity = 1, "Pixel value"
    pixel, unit = scales.pop() if len(scales) == 1 else _NO_SCALE
    order, note, colours = _ordered(classes, options.order), _note(classes, options, level), options.colours
    return ClassGallery(classes, order, images, tiles, panes, note, failures, levels, quantity, pixel, unit, colours)


def best_gallery(maps: MapStore, location: str, classes: Classification, options: GalleryOptions) -> ClassGallery:
    """Draw all classes for the window, using previews of the 3-D maps that have not been downloaded.

    Slices replace projections until every map is whole, since the two cannot share a contrast.
    """
    volumes = () if classes.is_2d else classes.volumes
    if not (remote := {number: each for number, each in enumerate(volumes, 1) if each and each.version is None}):
        return gallery(maps, location, classes, options)
    waits, is_surface = options.view == "projection", options.view == "surface"
    shown = gallery(maps, location, classes, replace(options, view="slice") if waits else options, previews=True)
    planes = () if is_surface else tuple(("xyz".index(name), options.position) for name in options.axes)
    parts = (InView((location, each.file), planes, is_surface, at in shown.tiles) for at, each in remote.items())
    coarsest = max(_stride(maps, location, volume, planes) for volume in remote.values())
    label = "Preview" if coarsest == 1 else f"Preview, as coarse as 1 voxel in {coarsest}"
    note = f"{label}: {shown.note}" + ("; projections wait for the whole maps" if waits else "")
    return replace(shown, note=note, previews=tuple(parts))


def _stride(maps: MapStore, location: str, volume: Volume, planes: Sequence[tuple[int, float]]) -> int:
    with suppress(MonitorError, NotFetched):  # the gallery records that failure
        if isinstance(loaded := maps.best(location, volume), PreviewMap):
            coarse = loaded.preview.coarse
            return max((loaded.stride(*plane) or 1 for plane in planes), default=coarse.stride if coarse else 1)
    return 1


def newest_classes(run: Run) -> Classification:
    """Return the last iteration's classes, with the previews that only the run's own volumes carry."""
    classes, previews = run.classifications[-1], {each.file: each.preview for each in run.volumes if each.preview}
    volumes = tuple(each and replace(each, preview=previews.get(each.file)) for each in classes.volumes)
    return replace(classes, volumes=volumes)


def class_volumes(run: Run, step: float | None) -> list[Volume]:
    """Return the maps of the run's classes at that step, or the one stack that holds them."""
    names = dict.fromkeys(v.name for v in run.volumes if v.shares and v.role in (VolumeRole.CLASS, VolumeRole.STACK))
    return [volume for name in names if (volume := chosen_volume(run, name, step))]


def gallery_volumes(run: Run, name: str, step: float | None) -> list[Volume]:
    """Return the volumes of the run's classes, or else the named map if it is a stack."""
    if found := class_volumes(run, step):
        return found
    if (volume := chosen_volume(run, name, step)) and volume.stack:
        return [volume]
    raise MonitorError(f"{run.name} has neither classes nor a stack of images. Try its slices.")


def volume_gallery(
    maps: MapStore, location: str, volumes: Sequence[Volume], colours: str, in_view: slice | None = None
) -> ClassGallery:
    """Draw a stack's images, or 3-D classes along z, when only their volumes are known.

    The window passes the tiles `in_view`. It then gets previews, and of a stack only those images, each at its own
    contrast, so a stack may have any length. A figure gets every image, at one contrast.
    """
    first, is_figure = volumes[0], in_view is None
    count = len(volumes)
    if first.stack:
        count = len(first.shares) or (maps.load if is_figure else maps.best)(location, first).data.shape[2]
    if is_figure and count > MOST_TILES:
        raise MonitorError(f"{first.file} has {count:,} images, and a figure holds {MOST_TILES:,}. Save a part.")
    unknown, shares = np.full(count, np.nan), [share for each in volumes for share in each.shares]
    known = np.array(shares) if shares else unknown
    files = (first,) * count if first.stack else tuple(volumes)
    classes = Classification(
        first.step or 0, first.stack, known, unknown, False, unknown, unknown, unknown, unknown, files
    )
    options = GalleryOptions(axes="z", own_contrast=not is_figure, colours=colours)
    if not first.stack:
        shown = (gallery if is_figure else best_gallery)(maps, location, classes, options)
        return replace(shown, names=[each.name for each in volumes])
    numbers = _ordered(classes, "share")[in_view or slice(None)]
    shown = gallery(maps, location, classes, options, not is_figure, numbers)
    if first.version is not None:
        return shown
    depth = maps.best(location, first).data.shape[2]
    parts = (InView((location, first.file), ((2, (at - 0.5) / depth),), False, at in shown.tiles) for at in numbers)
    return replace(shown, note=f"Preview: {shown.note}", previews=tuple(parts))


def count_text(classes: Classification, numbers: Collection[int]) -> str:
    """Return the classes' particle count, with ~ if it is estimated, or their share if no count is known."""
    rows = [number - 1 for number in numbers]
    if not np.isfinite(classes.particles).all():
        return f"{classes.shares[rows].sum():.1%}"
    return f"{'' if classes.is_counted else '~'}{classes.particles[rows].sum():,.0f}"


def resolution_text(classes: Classification, number: int) -> str:
    """Return a class's resolution with its unit, or an empty string if it is unknown."""
    value = classes.resolution[number - 1]
    return f"{length_text(value)} Å" if np.isfinite(value) else ""


def counts_note(classes: Classification) -> str:
    """Return a note if the particle counts are estimated or unknown."""
    if not np.isfinite(classes.particles).all():
        return "the number of particles is not known"
    return "" if classes.is_counted else "~ is estimated from the shares"


def total_text(classes: Classification, chosen: Collection[int]) -> str:
    """Return a sentence that says how many classes and particles are selected."""
    start, total = f"{len(chosen)} of {len(classes.numbers)} classes selected", classes.particles.sum()
    if not total > 0:
        return f"{start}: a share of {classes.shares[[number - 1 for number in chosen]].sum():.1%}"
    part = classes.particles[[number - 1 for number in chosen]].sum() / total
    return f"{start}: {count_text(classes, chosen)} of {count_text(classes, classes.numbers)} particles ({part:.1%})"


def _known(value: float, digits: int | None = None) -> float | None:
    return round(float(value), digits) if np.isfinite(value) else None


def class_table(classes: Classification, order: Sequence[int], chosen: Collection[int]) -> ReportTable:
    """Return the table of classes for display. Each row starts with the class number."""
    columns = {
        "particles" if classes.is_counted else "particles (estimate)": (classes.particles, None),
        "share (%)": (100 * classes.shares, 1),
        "resolution (Å)": (classes.resolution, 2),
        "accuracy (°)": (classes.rotation_accuracy, 2),
        "accuracy (Å)": (classes.shift_accuracy, 2),
        "completeness (%)": (100 * classes.completeness, 1),
    }

    def cells(number: int) -> tuple[object, ...]:
        known = (_known(values[number - 1], digits) for values, digits in columns.values())
        return number, "✓" if number in chosen else "", *("–" if cell is None else cell for cell in known)

    return ReportTable(("class", "selected", *columns), tuple(map(cells, order)))


def _rows(label: str, classes: Classification, order: Sequence[int]) -> Table:
    return Table.from_records(
        {
            "run": label,
            "metric": "share",
            "x": number,
            "value": float(classes.shares[number - 1]),
            "particles": _known(classes.particles[number - 1]),
            "particles_are_estimates": not classes.is_counted,
            "resolution": _known(classes.resolution[number - 1], 6),
            "rotation_accuracy": _known(classes.rotation_accuracy[number - 1], 6),
            "shift_accuracy": _known(classes.shift_accuracy[number - 1], 6),
            "completeness": _known(classes.completeness[number - 1], 6),
        }
        for number in order
    )


def _figure(shown: ClassGallery, title: str, texts: Sequence[str], notes: Sequence[str], data: Table | None) -> Chart:
    """Lay out all tiles in one picture, each above its text."""
    images = shown.images if shown.levels else shown.tiles
    picture = replace(
        montage([images.get(number) for number in shown.order], texts, shown.pixel, shown.unit),
        levels=shown.levels or (0, 1),
        colours=shown.colours,
        has_colour_bar=shown.levels is not None,
        quantity=shown.quantity,
    )
    lacking = len(shown.order) - len(shown.tiles)
    notes = *notes, f"{lacking} without a picture" if lacking else ""
    return Chart(title, picture=picture, notes=tuple(filter(None, notes)), bare=True, data=data)


def gallery_chart(label: str, shown: ClassGallery) -> Chart:
    """Return the figure of a classification, with each class's particles and resolution."""
    classes = shown.classes
    texts = [f"{number}: {count_text(classes, [number])}\n{resolution_text(classes, number)}" for number in shown.order]
    notes = (f"{label}, iteration {classes.step:g}", shown.note, "class: particles", counts_note(classes))
    return _figure(shown, f"{2 if classes.is_2d else 3}-D classes", texts, notes, _rows(label, classes, shown.order))


def _complete(shown: ClassGallery) -> ClassGallery:
    for error in shown.failures.values():
        raise error
    return shown


def _classes_chart(context: PlotContext, options: GalleryOptions = DEFAULT_OPTIONS) -> Chart:
    """Draw the classes of the selected run, or else of the first ticked run that has some."""
    owners = (each for each in (context.selected, *context.compared) if each and each.run.classifications)
    if not (owner := next(owners, None)):
        raise MonitorError("No chosen run has classes. Choose a 2-D or 3-D classification.")
    shown = gallery(context.maps, owner.run.location, owner.run.classifications[-1], options)
    return gallery_chart(owner.label, _complete(shown))


def _volumes_chart(context: PlotContext, name: str = "", step: float | None = None, colours: str = "grey") -> Chart:
    """Draw the selected run's stack, or its classes at any step, with their shares."""
    owner = subject(context)
    volumes = gallery_volumes(owner.run, name, step)
    shown = _complete(volume_gallery(context.maps, owner.run.location, volumes, colours))
    loaded = [context.maps.load(owner.run.location, each) for each in volumes]
    if len({(each.data.shape[:2], each.voxel[:2], each.unit) for each in loaded}) > 1:
        raise MonitorError(f"The classes of {owner.label} lie on different grids. Export them one at a time.")
    whose = owner.label + ("" if volumes[0].step is None else f", {owner.run.step_name} {volumes[0].step:g}")
    shares = {shown.name(number): float(shown.classes.shares[number - 1]) for number in shown.order}
    if not volumes[0].shares:
        return _figure(shown, "Images", list(shares), (whose, shown.note, loaded[-1].density.note), None)
    rows = ({"run": owner.label, "metric": "share", "x": name, "value": share} for name, share in shares.items())
    texts = [f"{name}: {share:.1%}" for name, share in shares.items()]
    notes = whose, shown.note, "class: share", loaded[-1].density.note
    return _figure(shown, "Classes", texts, notes, Table.from_records(rows))


def _write_options(options: GalleryOptions) -> str:
    return json.dumps(astuple(options)[:6])


def _read_options(text: str) -> GalleryOptions:
    order, view, axes, position, level, own_contrast = json.loads(text)
    if order not in ORDERS or view not in VIEWS or axes not in AXES or not math.isfinite(position + level):
        raise ValueError("not a gallery's options")
    return GalleryOptions(order, view, axes, position, level, bool(own_contrast))


_STORED_OPTIONS = StoredArgument("options", _write_options, _read_options)
_STORED_VOLUMES = StoredArgument("name"), STORED_STEP, StoredArgument("colours")
KINDS = (
    ChartKind("classes", "Classes", _classes_chart, (_STORED_OPTIONS,), slow=True),
    ChartKind("gallery", "Gallery", _volumes_chart, _STORED_VOLUMES, slow=True),
)
