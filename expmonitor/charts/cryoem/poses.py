"""Charts of the particles' poses."""

from functools import lru_cache, partial

import numpy as np

from expmonitor.analysis.particles.directions import CELLS, density, radius_for, unit_vectors
from expmonitor.charts.chart import Chart, Picture, Span
from expmonitor.charts.context import PlotContext
from expmonitor.charts.cryoem.one_run import offer_topic, plain_chart, profiles_of, run_line, subject
from expmonitor.charts.maps.slices import main_volume
from expmonitor.charts.spec import Arguments, ChartKind, Offer, Page, StoredArgument
from expmonitor.model.data import Array, Table, VolumeRole
from expmonitor.model.errors import MonitorError
from expmonitor.model.files import counted
from expmonitor.model.profile import Profile


def offer_directions(context: PlotContext) -> list[Arguments]:
    """Offer the chart of viewing directions, unless the job classifies 2-D images."""
    main = main_volume(context.selected.run) if context.selected else None
    return [] if main and main.stack else offer_topic("directions")(context)


def offer_directions_by_class(context: PlotContext) -> list[Arguments]:
    """Offer a chart of viewing directions for each of several 3-D classes."""
    run = context.selected_run
    if not (run and run.poses):
        return []
    count = len({volume.name for volume in run.volumes if volume.role == VolumeRole.CLASS})
    return [{"group": number} for number in range(1, count + 1)] if count > 1 else []


def _origin(context: PlotContext) -> tuple[str, ...]:
    """Return a note naming the particle file, since the chart can lag behind the newest iteration."""
    poses = subject(context).run.poses
    return (poses.file,) if poses else ()


def _hammer(azimuth: Array, elevation: Array) -> tuple[Array, Array]:
    scale = np.sqrt(1 + np.cos(elevation) * np.cos(azimuth / 2))
    return 2 * np.cos(elevation) * np.sin(azimuth / 2) / scale, np.sin(elevation) / scale


def _cells(points: Array, weights: Array, pixels: Array) -> Array:
    """Return for each pixel the weight of the nearest point, or NaN if no point is near."""
    from scipy.spatial import KDTree

    tree = KDTree(points)
    spacing = np.quantile(tree.query(points, 2, p=np.inf)[0][:, 1], 0.8) if len(points) > 1 else 0.2
    nearest = tree.query(pixels)[1]
    distance = np.linalg.norm(pixels - points[nearest], np.inf, axis=-1)
    return np.where(distance <= 0.51 * spacing, weights[nearest], np.nan)


def _world_map(values: Array, levels: Span, quantity: str) -> Picture:
    """Return a picture of the cells' values in Hammer's equal-area projection."""
    x, y = np.meshgrid(np.linspace(-1.995, 1.995, 400), np.linspace(-0.995, 0.995, 200), indexing="ij")
    z = np.sqrt(1 - x**2 / 8 - y**2 / 2)
    pixels = unit_vectors(2 * np.arctan2(z * x / 2**0.5, 2 * z**2 - 1), np.arcsin((2**0.5 * z * y).clip(-1, 1)))
    painted = np.where(x**2 / 4 + y**2 > 1, np.nan, values[CELLS.index_of(pixels)])
    return Picture(painted, (-2, 2, -1, 1), levels, "viridis", quantity=quantity)


def _graticule() -> tuple[tuple[Array, Array], ...]:
    sweep = np.linspace(-np.pi, np.pi, 61)
    meridians = [_hammer(np.full(61, azimuth), sweep / 2) for azimuth in sweep[::10]]
    parallels = [_hammer(sweep, np.full(61, elevation)) for elevation in sweep[10:-1:10] / 2]
    return (*meridians, *parallels)


def _angle_labels() -> tuple[tuple[float, float, str], ...]:
    """Return the labels of rot along the equator and of tilt along the left rim."""
    labels = []
    for rot in (-120, 0, 120):
        x, y = _hammer(np.radians(rot), np.radians(0))
        labels.append((float(x), float(y), f"{rot}°" if rot else "rot 0°"))
    for tilt in (30, 60, 120, 150):
        x, y = _hammer(np.radians(-180), np.radians(90 - tilt))
        is_first = tilt == 30
        labels.append((float(x) - (0.25 if is_first else 0), float(y), f"tilt {tilt}°" if is_first else f"{tilt}°"))
    return tuple(labels)


def sphere_chart(title: str, run: str, metric: str, values: Array, levels: Span, quantity: str) -> Chart:
    """Return a chart of one value for each direction of `CELLS`, with a grid of rot and tilt."""
    rows = {
        "run": [run] * CELLS.count,
        "metric": [metric] * CELLS.count,
        "x": list(range(CELLS.count)),
        "value": values.tolist(),
        "rot": np.degrees(CELLS.azimuth).round(3).tolist(),
        "tilt": (90 - np.degrees(CELLS.elevation)).round(3).tolist(),
    }
    picture = _world_map(values, levels, quantity)
    return Chart(title, picture=picture, bare=True, outlines=_graticule(), captions=_angle_labels(), data=Table(rows))


def _symmetry_note(profile: Profile) -> str:
    if profile.rotations is None:
        unknown = f"the axes of {profile.symmetry} are" if profile.symmetry else "the symmetry is"
        return f"not expanded: {unknown} not known"
    return f"expanded by {profile.symmetry.upper()}" if len(profile.rotations) > 1 else "C1"


@lru_cache(maxsize=16)  # the cards are built again whenever any run changes
def _density(profile: Profile) -> Array:
    assert profile.weight is not None
    views = unit_vectors(np.radians(profile.x), np.radians(profile.y))
    rotations = np.eye(3)[None] if profile.rotations is None else profile.rotations
    return density(views, profile.weight, rotations, profile.spacing)


def directions_chart(context: PlotContext, group: int | None = None) -> Chart:
    """Return the density of viewing directions relative to uniform, for all particles or one class."""
    owner, title = subject(context), "View directions" if group is None else f"View directions, class {group}"
    profiles = profiles_of(context, "directions")
    profile = next((each for each in profiles if each.group == group), None)
    if profile is None and group == 1 and len(profiles) == 1:  # it holds every particle
        profile = profiles[0]
    if profile is None:
        return Chart(title, notes=(f"no particle is in class {group}",))
    weight = profile.weight
    if weight is None or not (np.isfinite(weight).all() and weight.min() >= 0 and weight.any()):
        raise MonitorError(f"The weights of the directions of {owner.run.name} are no probabilities. Check its log.")
    values, noun = _density(profile), "sampled particle" if profile.is_sample else "particle"
    notes = (
        f"{values.min():.2g} to {values.max():.3g} × uniform",
        _symmetry_note(profile),
        *([counted(profile.particles, noun)] if profile.particles else []),
        *_origin(context),
        f"averaged within {radius_for(profile.spacing):.0f}°",
    )
    metric = "directions" if group is None else f"directions/class{group:03}"
    levels = 0, max(2.0, float(values.max()))  # With less, the noise of an even coverage would look like clusters.
    return sphere_chart(title, owner.label, metric, values, levels, "× uniform").with_notes(*notes)


def in_plane_chart(context: PlotContext) -> Chart:
    """Return the histogram of in-plane angles."""
    profile = profiles_of(context, "in_plane")[0]
    bars = run_line(subject(context), "probability", profile.x, profile.y, shape="bars", width=360 / len(profile.x))
    names = tuple((float(angle), f"{angle}°") for angle in range(0, 361, 90))
    return plain_chart("In-plane angles", "Angle", "probability", [bars], x_names=names, notes=_origin(context))


def shifts_chart(context: PlotContext) -> Chart:
    """Return the distribution of the particles' shifts."""
    profile = profiles_of(context, "shifts")[0]
    assert profile.weight is not None
    reach = 1.35 * float(np.abs([profile.x, profile.y]).max()) or 1.0
    pixels = np.stack(np.meshgrid(*[np.linspace(-reach, reach, 200)] * 2, indexing="ij"), -1)
    values = _cells(np.column_stack([profile.x, profile.y]), profile.weight, pixels)
    picture = Picture(values, (-reach, reach, -reach, reach), (0, float(profile.weight.max()) or 1), "viridis")
    return Chart("Shifts", "x (Å)", "y (Å)", picture=picture, notes=("probability", *_origin(context)))


_pose_kind = partial(ChartKind, slow=True, large_file=True)
_offer = partial(Offer, Page.DIAGNOSTICS)
_DIRECTIONS = _offer(35, offer_directions), _offer(93, offer_directions_by_class)
KINDS = (
    _pose_kind("directions", "View directions", directions_chart, (StoredArgument("group", read=int),), _DIRECTIONS),
    _pose_kind("in_plane", "In-plane angles", in_plane_chart, offers=(_offer(91, offer_topic("in_plane")),)),
    _pose_kind("shifts", "Shifts", shifts_chart, offers=(_offer(92, offer_topic("shifts")),)),
)
