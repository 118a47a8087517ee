"""The level, view and clipping planes of a surface, and their stored form."""

from __future__ import annotations

import json
import math
import re
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from expmonitor.analysis.maps.filtering import Filter, read_filter
from expmonitor.model.data import Array
from expmonitor.model.errors import MonitorError

# Looking down z, tilted so that depth shows.
DEFAULT_ROTATION = (0.906308, 0.422618, 0.0, -0.242404, 0.519837, 0.819152, 0.346189, -0.742404, 0.573576)
LEAST_ZOOM, MOST_ZOOM = 0.2, 60.0
_SIGMA = re.compile(r"\s*(σ|sigmas?|sd)$", re.IGNORECASE)
_LARGEST = 1e30  # voxels are float32


class Level(NamedTuple):
    """A voxel value, or a number of standard deviations above the map's mean."""

    value: float
    in_sigma: bool = False

    def __str__(self) -> str:
        return f"{self.value:.6g}{'σ' if self.in_sigma else ''}"


def parse_level(text: str) -> Level:
    """Parse a typed level such as "0.02" or "3σ". Raise MonitorError for anything else."""
    number, units = _SIGMA.subn("", text.strip())
    try:
        value = float(number.replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        value = math.nan
    if not abs(value) < _LARGEST:
        raise MonitorError(f"{text.strip()[:20]!r} is not a level. Type one like 0.02, 3σ or 3 sigma.")
    return Level(value, bool(units))


class Framing(NamedTuple):
    """The sphere that fills the view at zoom 1, in the map's units and measured from the middle of its box."""

    centre: tuple[float, ...]
    radius: float


@dataclass(frozen=True)
class SurfaceOptions:
    """How a surface is viewed. The pan and the planes are in radii of the framing, so they suit any map."""

    level: Level | None = None  # None follows the map
    rotation: tuple[float, ...] = DEFAULT_ROTATION  # row by row: the screen's right, up and outward
    zoom: float = 1.0
    pan: tuple[float, float] = (0.0, 0.0)  # of the view's middle, to the right of the centre and above it
    near: float | None = None  # depths behind the centre
    far: float | None = None
    aligned: bool = False  # to the principal axes
    framing: Framing | None = None  # None follows the map
    scale: tuple[float, float] | None = None  # the ends of the colours of local resolution; None follows the map
    filter: Filter = Filter()

    @property
    def matrix(self) -> Array:
        return np.reshape(self.rotation, (3, 3))

    def panned(self, right: float, up: float) -> SurfaceOptions:
        """Return the view moved by these distances, in halves of its shorter side."""
        return replace(self, pan=(self.pan[0] - right / self.zoom, self.pan[1] - up / self.zoom))

    def zoomed(self, factor: float, right: float, up: float) -> SurfaceOptions:
        """Return the view zoomed about a point, given from its middle in the units of `panned`."""
        zoom = min(max(self.zoom * factor, LEAST_ZOOM), MOST_ZOOM)
        return replace(self.panned(-right, -up), zoom=zoom).panned(right, up)

    def turned(self, turn: Array, depth: float | None) -> tuple[SurfaceOptions, float | None]:
        """Rotate about the centre, or the point at `depth` in the view's middle. Also return its new depth."""
        rotation = tuple((turn @ self.matrix).ravel().tolist())
        if depth is None:
            return replace(self, rotation=rotation), None
        right, up, outward = (turn @ [*self.pan, -depth]).tolist()
        near, far = (None if plane is None else plane - outward - depth for plane in (self.near, self.far))
        return replace(self, rotation=rotation, pan=(right, up), near=near, far=far), -outward


def write_options(options: SurfaceOptions) -> str:
    """Return the options as a workspace stores them."""
    return json.dumps({name: value for name, value in vars(options).items() if name != "filter" or any(value)})


def _number(value: Any, least: float = -_LARGEST, most: float = _LARGEST) -> float:
    if not least <= value <= most:
        raise ValueError("out of range")
    return float(value)


def read_options(text: str) -> SurfaceOptions:
    """Parse stored options. Raise ValueError, TypeError or LookupError if they are damaged."""
    saved = json.loads(text)
    level, framing, scale = saved["level"], saved["framing"], saved["scale"]
    right, up = map(_number, saved["pan"])
    near, far = (None if saved[key] is None else _number(saved[key]) for key in ("near", "far"))
    options = SurfaceOptions(
        Level(_number(level[0]), bool(level[1])) if level else None,
        tuple(map(_number, saved["rotation"])),
        _number(saved["zoom"], LEAST_ZOOM, MOST_ZOOM),
        (right, up),
        near,
        far,
        bool(saved["aligned"]),
        Framing(tuple(_number(framing[0][axis]) for axis in range(3)), _number(framing[1], 1e-9)) if framing else None,
        (_number(scale[0]), _number(scale[1], math.nextafter(scale[0], math.inf))) if scale else None,
        read_filter(saved.get("filter", ())),
    )
    if not np.allclose(options.matrix @ options.matrix.T, np.eye(3), atol=0.01):
        raise ValueError("not a rotation")
    return options
