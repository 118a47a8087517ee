"""A classification's classes side by side, at one contrast: for the Classes tab, and as a figure."""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from expmonitor.charts.chart import Chart, Picture, Span
from expmonitor.charts.context import PlotContext
from expmonitor.charts.maps import Map, MapStore, NotFetched, contrast
from expmonitor.charts.sections import PLANES, shared_levels, stack_image
from expmonitor.charts.spec import ChartKind, StoredArgument
from expmonitor.charts.tables import ReportTable
from expmonitor.errors import MonitorError
from expmonitor.model.classes import Classification
from expmonitor.model.data import Array, Table

ORDERS = {"share": "By share", "particles": "By particles", "resolution": "By resolution", "number": "By number"}
VIEWS = {"projection": "Projections", "slice": "Slices", "surface": "Surfaces"}
AXES = {"zyx": "Along z, y and x", "z": "Along z", "y": "Along y", "x": "Along x"}
_LARGEST_TILE = 256  # pixels; larger images are thinned
_SURFACE_PIXELS = 200


@dataclass(frozen=True)
class GalleryOptions:
    """How classes are shown. All but `order` and `own_contrast` concern 3-D classes only."""

    order: str = "share"
    view: str = "projection"
    axes: str = "zyx"
    position: float = 0.5  # of a slice, as a fraction of the box
    level: float = 0.6  # of the surfaces, over the largest class's usual one, at which a tight box falls apart
    own_contrast: bool = False  # for each 2-D class


USUAL = GalleryOptions()


@dataclass(frozen=True, eq=False)
class ClassGallery:
    """The pictures of one iteration's classes."""

    classes: Classification
    order: tuple[int, ...]
    tiles: Mapping[int, Array]  # by class: shades from 0 to 1, indexed [across, up], one pane above the other
    panes: int
    note: str  # what they show
    failures: Mapping[int, Exception] = field(default_factory=dict)


def ordered(classes: Classification, order: str) -> tuple[int, ...]:
    """The best first, and the unknown last."""
    keys = {"share": -classes.shares, "particles": -classes.particles, "resolution": classes.resolution}
    if order not in keys:
        return tuple(classes.numbers)
    return tuple((np.lexsort((-classes.shares, keys[order])) + 1).tolist())


def _surface(loaded: Map, axis: int, level: float) -> Array:
    right, up = np.eye(3)[list(PLANES[axis])]
    turn = np.array([right, up, np.cross(right, up)])
    return np.nan_to_num(loaded.renderer.render(level, turn, _SURFACE_PIXELS)).T


def _thinned(image: Array) -> Array:
    factor = math.ceil(max(image.shape) / _LARGEST_TILE)
    across, up = (edge // factor for edge in image.shape)
    if factor == 1 or not across * up:
        return image
    return image[: across * factor, : up * factor].reshape(across, factor, up, factor).mean(axis=(1, 3))


def _panes(loaded: Map, options: GalleryOptions, level: float) -> Array:
    axes = ["xyz".index(name) for name in reversed(options.axes)]  # the first is on top
    if len(set(loaded.data.shape)) > 1:
        raise MonitorError("This class's map is not a cube. Look at it in the Density tab.")
    if options.view == "surface":
        return np.hstack([_surface(loaded, axis, level) for axis in axes])
    position = options.position if options.view == "slice" else None
    return np.hstack([_thinned(loaded.section(axis, position)) for axis in axes])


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


def gallery(maps: MapStore, location: str, classes: Classification, options: GalleryOptions) -> ClassGallery:
    """A class whose picture cannot be had costs only that picture."""
    images: dict[int, Array] = {}
    failures: dict[int, Exception] = {}
    level = None
    for number in ordered(classes, "share"):
        if not (volume := classes.volumes[number - 1]):
            continue
        try:
            loaded = maps.load(location, volume)
            if classes.is_2d:
                images[number] = _thinned(stack_image(loaded, number - 1))
                continue
            if level is None and options.view == "surface":
                level = options.level * loaded.renderer.default_level
            images[number] = _panes(loaded, options, level or 0)
        except (MonitorError, NotFetched) as error:
            failures[number] = error.with_traceback(None)
    levels = shared_levels([(image, classes.shares[number - 1]) for number, image in images.items()])
    own = classes.is_2d and options.own_contrast
    tiles = {
        number: _shades(image, contrast(image, False) if own else levels) if level is None else image
        for number, image in images.items()
    }
    panes = 1 if classes.is_2d else len(options.axes)
    return ClassGallery(
        classes, ordered(classes, options.order), tiles, panes, _note(classes, options, level), failures
    )


def count_text(classes: Classification, numbers: Collection[int]) -> str:
    """Their particles; ~ marks an estimate. Where not even the total is known, their share."""
    rows = [number - 1 for number in numbers]
    if not np.isfinite(classes.particles).all():
        return f"{classes.shares[rows].sum():.1%}"
    return f"{'' if classes.is_counted else '~'}{classes.particles[rows].sum():,.0f}"


def resolution_text(classes: Classification, number: int) -> str:
    value = classes.resolution[number - 1]
    return f"{value:.{2 if value < 10 else 1}f} Å" if np.isfinite(value) else ""


def counts_note(classes: Classification) -> str:
    if not np.isfinite(classes.particles).all():
        return "the number of particles is not known"
    return "" if classes.is_counted else "~ is estimated from the shares"


def total_text(classes: Classification, chosen: Collection[int]) -> str:
    start, total = f"{len(chosen)} of {len(classes.numbers)} classes selected", classes.particles.sum()
    if not total > 0:
        return f"{start}: a share of {classes.shares[[number - 1 for number in chosen]].sum():.1%}"
    part = classes.particles[[number - 1 for number in chosen]].sum() / total
    return f"{start}: {count_text(classes, chosen)} of {count_text(classes, classes.numbers)} particles ({part:.1%})"


def _known(value: float, digits: int | None = None) -> float | None:
    return round(float(value), digits) if np.isfinite(value) else None


def class_table(classes: Classification, order: tuple[int, ...], chosen: Collection[int]) -> ReportTable:
    """For reading. The class's number is first in each row."""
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
        return number, "✓" * (number in chosen), *("–" if cell is None else cell for cell in known)

    return ReportTable(("class", "selected", *columns), tuple(map(cells, order)))


def _rows(label: str, classes: Classification, order: tuple[int, ...]) -> Table:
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


def gallery_chart(label: str, shown: ClassGallery) -> Chart:
    """All tiles in one picture, each above its caption."""
    classes, count = shown.classes, len(shown.order)
    across, up = max((tile.shape for tile in shown.tiles.values()), default=(32, 32 * shown.panes))
    width, below = across + max(1, across // 24), math.ceil(across * 0.42)
    height = up + below
    columns = min(count, math.ceil(math.sqrt(1.6 * count * height / width)))
    rows = math.ceil(count / columns)
    columns = math.ceil(count / rows)
    values, captions = np.full((columns * width, rows * height), np.nan, np.float32), []
    for place, number in enumerate(shown.order):
        left, bottom = place % columns * width, (rows - 1 - place // columns) * height + below
        if (tile := shown.tiles.get(number)) is not None:
            values[left : left + len(tile), bottom : bottom + tile.shape[1]] = tile[:, :up]
        text = f"{number}: {count_text(classes, [number])}\n{resolution_text(classes, number)}"
        captions.append((left + across / 2, bottom - below / 12, text))
    extent = (0, values.shape[0], 0, values.shape[1])
    picture = Picture(values, extent, (0, 1), captions=tuple(captions), caption_height=below / 2.3)
    lacking = f"{count - len(shown.tiles)} without a picture" if len(shown.tiles) < count else ""
    notes = (f"{label}, iteration {classes.step:g}", shown.note, "class: particles", counts_note(classes), lacking)
    title, data = f"{2 if classes.is_2d else 3}-D classes", _rows(label, classes, shown.order)
    return Chart(title, picture=picture, notes=tuple(filter(None, notes)), bare=True, data=data)


def classes_chart(context: PlotContext, options: GalleryOptions = USUAL) -> Chart:
    """Of the selected run, or else of the first ticked one that has classes."""
    owners = (each for each in (context.selected, *context.compared) if each and each.run.classifications)
    if not (owner := next(owners, None)):
        raise MonitorError("No chosen run has classes. Choose a 2-D or 3-D classification.")
    shown = gallery(context.maps, owner.run.location, owner.run.classifications[-1], options)
    if shown.failures:
        raise next(iter(shown.failures.values()))
    return gallery_chart(owner.label, shown)


def _write_options(options: GalleryOptions) -> str:
    return json.dumps(
        [options.order, options.view, options.axes, options.position, options.level, options.own_contrast]
    )


def _read_options(text: str) -> GalleryOptions:
    order, view, axes, position, level, own_contrast = json.loads(text)
    if order not in ORDERS or view not in VIEWS or axes not in AXES or not math.isfinite(position + level):
        raise ValueError("not a gallery's options")
    return GalleryOptions(order, view, axes, position, level, bool(own_contrast))


KINDS = (
    ChartKind(
        "classes", "Classes", classes_chart, (StoredArgument("options", _write_options, _read_options),), slow=True
    ),
)
