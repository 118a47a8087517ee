"""Charts of the particles' poses."""

from __future__ import annotations

import numpy as np

from expmonitor.charts.chart import Chart, Picture
from expmonitor.charts.context import PlotContext
from expmonitor.charts.maps import contrast
from expmonitor.charts.sections import main_volume
from expmonitor.charts.single import offer_topic, own_line, plain_chart, profiles_of, subject
from expmonitor.charts.spec import Arguments, ChartKind, Offer, Page
from expmonitor.model.data import Array


def offer_directions(context: PlotContext) -> list[Arguments]:
    """Classes of 2-D images have none."""
    main = main_volume(context.selected.run) if context.selected else None
    return [] if main and main.stack else offer_topic("directions")(context)


def _hammer(azimuth: Array, elevation: Array) -> tuple[Array, Array]:
    scale = np.sqrt(1 + np.cos(elevation) * np.cos(azimuth / 2))
    return 2 * np.cos(elevation) * np.sin(azimuth / 2) / scale, np.sin(elevation) / scale


def _unit_vectors(azimuth: Array, elevation: Array) -> Array:
    return np.stack([np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation)], -1)


def _cells(points: Array, weights: Array, pixels: Array, norm: float) -> Array:
    """Each pixel takes its nearest point's weight over the mean weight, unless no point is near."""
    from scipy.spatial import KDTree

    tree = KDTree(points)
    spacing = np.quantile(tree.query(points, 2, p=norm)[0][:, 1], 0.8) if len(points) > 1 else 0.2
    nearest = tree.query(pixels)[1]
    distance = np.linalg.norm(pixels - points[nearest], norm, axis=-1)
    return np.where(
        distance <= (0.8 if norm == 2 else 0.51) * spacing, weights[nearest] / (weights.mean() or 1), np.nan
    )


def directions_chart(context: PlotContext) -> Chart:
    """On Hammer's projection, which keeps areas."""
    profile = profiles_of(context, "directions")[0]
    assert profile.weight is not None
    x, y = np.meshgrid(np.linspace(-2, 2, 400), np.linspace(-1, 1, 200), indexing="ij")
    z = np.sqrt(1 - x**2 / 8 - y**2 / 2 + 1e-12)
    pixels = _unit_vectors(2 * np.arctan2(z * x / 2**0.5, 2 * z**2 - 1), np.arcsin((2**0.5 * z * y).clip(-1, 1)))
    values = _cells(_unit_vectors(np.radians(profile.x), np.radians(profile.y)), profile.weight, pixels, 2)
    values[x**2 / 4 + y**2 > 1] = np.nan
    sweep = np.linspace(-np.pi, np.pi, 61)
    meridians = [_hammer(np.full(61, azimuth), sweep / 2) for azimuth in sweep[::10]]
    parallels = [_hammer(sweep, np.full(61, elevation)) for elevation in sweep[10:-1:10] / 2]
    picture = Picture(values, (-2, 2, -1, 1), (0, contrast(values, False)[1]), "viridis")
    notes = ("relative to the mean",)
    return Chart("View directions", picture=picture, notes=notes, bare=True, outlines=(*meridians, *parallels))


def in_plane_chart(context: PlotContext) -> Chart:
    profile = profiles_of(context, "in_plane")[0]
    bars = own_line(subject(context), "probability", profile.x, profile.y, shape="bars", width=360 / len(profile.x))
    names = tuple((float(angle), f"{angle}°") for angle in range(0, 361, 90))
    return plain_chart("In-plane angles", "Angle", "probability", [bars], x_names=names)


def shifts_chart(context: PlotContext) -> Chart:
    profile = profiles_of(context, "shifts")[0]
    assert profile.weight is not None
    reach = 1.35 * float(np.abs([profile.x, profile.y]).max()) or 1.0
    pixels = np.stack(np.meshgrid(*[np.linspace(-reach, reach, 200)] * 2, indexing="ij"), -1)
    values = _cells(np.column_stack([profile.x, profile.y]), profile.weight, pixels, np.inf) * profile.weight.mean()
    picture = Picture(values, (-reach, reach, -reach, reach), (0, float(profile.weight.max()) or 1), "viridis")
    return Chart("Shifts", "x (Å)", "y (Å)", picture=picture, notes=("probability",))


KINDS = (
    ChartKind(
        "directions",
        "View directions",
        directions_chart,
        offers=(Offer(Page.DIAGNOSTICS, 90, offer_directions),),
        slow=True,
        large_file=True,
    ),
    ChartKind(
        "in_plane",
        "In-plane angles",
        in_plane_chart,
        offers=(Offer(Page.DIAGNOSTICS, 91, offer_topic("in_plane")),),
        slow=True,
        large_file=True,
    ),
    ChartKind(
        "shifts",
        "Shifts",
        shifts_chart,
        offers=(Offer(Page.DIAGNOSTICS, 92, offer_topic("shifts")),),
        slow=True,
        large_file=True,
    ),
)
