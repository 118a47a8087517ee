"""Gives coordinates to the bare arrays of the reconstruction's `diag`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from expmonitor.model import Array, Profile, read_only
from expmonitor.readers.base import number

_PLANES = {
    "noise": "sigma2_mle",
    "train_noise": "train_sigma2_est",
    "test_noise": "test_sigma2_est",
    "envelope": "envelope_mle",
}
_MAX_DIRECTIONS = 2_000_000


def diagnostics(diag: Mapping[str, Any], params: Mapping[str, Any]) -> dict[str, Any]:
    """The `planes`, `facts` and `profiles` of a run."""
    planes = {name: plane for name, key in _PLANES.items() if (plane := _square(diag.get(key))) is not None}
    edge = next((len(plane) for plane in planes.values()), 0)
    if (sigma := _square(params.get("sigma"))) is not None:
        planes["assumed_noise"] = read_only(sigma**2)
    elif edge and (level := number(params.get("sigma"))):
        planes["assumed_noise"] = read_only(np.full((edge, edge), level * level))
    known = {key: value for key in params if (value := number(params[key]))}
    facts = {"b_factor": known.get("learn_like_envelope_bfactor"), "voxel_size": known.get("voxel_size")}
    band = 0.0  # the share of Nyquist in use
    if known.get("voxel_size", 0) > 0 and "max_frequency" in known:
        band = min(known.get("rad_cutoff", 1.0), 2 * known["max_frequency"] * known["voxel_size"])
        facts["cutoff"] = band / (2 * known["voxel_size"])
    if "Sparsity" in str(params.get("prior")) and {"sparsity_lambda", "modelscale"} <= known.keys():
        facts["prior_rate"] = known["sparsity_lambda"] / known["modelscale"]
    return {
        "planes": planes,
        "facts": {key: value for key, value in facts.items() if value},
        "profiles": tuple(_distributions(diag, params, known, band, edge)),
    }


def _numbers(value: Any) -> Array | None:
    is_numeric = isinstance(value, np.ndarray) and value.dtype.kind in "fiu"
    return read_only(value).ravel() if is_numeric and value.size > 1 else None


def _square(value: Any) -> Array | None:
    flat = _numbers(value)
    edge = 0 if flat is None else math.isqrt(flat.size)
    return flat.reshape(edge, edge) if flat is not None and edge * edge == flat.size else None


def _distributions(
    diag: Mapping[str, Any], params: Mapping[str, Any], known: dict[str, float], band: float, edge: int
) -> Iterator[Profile]:
    """A distribution is drawn only if the grid that we derive has exactly its number of points."""
    if (weight := _numbers(diag.get("global_phi_R"))) is not None:
        azimuth, height = _directions(str(params.get("symmetry")), known, band * edge / 2)
        if len(height) == len(weight) and str(params.get("quad_type_R", "sk97")) == "sk97":
            yield Profile("directions", "", np.degrees(azimuth), np.degrees(np.arcsin(height)), weight)
    if (weight := _numbers(diag.get("global_phi_I"))) is not None:
        yield Profile("in_plane", "", np.linspace(0, 360, len(weight), endpoint=False), weight)
    if (weight := _numbers(diag.get("global_phi_S"))) is not None:
        x, y = _shifts(params, known, band)
        if len(x) == len(weight):
            yield Profile("shifts", "", x, y, weight)


def _directions(symmetry: str, known: dict[str, float], radius: float) -> tuple[Array, Array]:
    """Saff and Kuijlaars' spiral, cut to the symmetry's asymmetric unit."""
    undersample = known.get("quad_undersample_R", known.get("quad_undersample", 1.0))
    spacing = undersample * math.atan2(1, radius)  # the same as acos((r² - 1) / (r² + 1)) / 2
    count = int(known.get("quad_degree_R") or math.ceil((3.6 / max(spacing, 1e-4)) ** 2))
    if not 2 < count <= _MAX_DIRECTIONS:
        return np.empty(0), np.empty(0)
    height = np.linspace(-1, 1, count)
    turns = np.cumsum(3.6 / np.sqrt(count * (1 - height[1:-1] ** 2)))
    azimuth = (np.pad(turns, 1) + np.pi) % (2 * np.pi) - np.pi
    kept = np.ones(count, bool)
    if group := re.fullmatch(r"([CD])([1-9]\d{0,3})", symmetry.upper()):
        kept = (np.abs(azimuth) <= np.pi / int(group[2])) & ((height >= 0) | (group[1] == "C"))
    return azimuth[kept], height[kept]


def _shifts(params: Mapping[str, Any], known: dict[str, float], band: float) -> tuple[Array, Array]:
    extent = known.get("quad_shiftextent", 0.0)
    pixels = extent / known.get("voxel_size", 1.0)
    degree = int(known.get("quad_degree_S") or 1 + 2 * round(pixels * band / known.get("quad_undersample_S", 1)))
    if not 0 < degree <= 150:
        return np.empty(0), np.empty(0)
    if str(params.get("quad_type_S")) == "legendre":
        nodes = np.polynomial.legendre.leggauss(degree)[0] * extent
    else:
        nodes = np.polynomial.hermite.hermgauss(degree)[0] * math.sqrt(2) * known.get("quad_shiftsigma", 0.0)
    x, y = (grid.ravel() for grid in np.meshgrid(nodes, nodes, indexing="ij"))
    kept = (np.hypot(x, y) < extent) | (str(params.get("quad_shifttrunc", "circ")) != "circ")
    return x[kept], y[kept]
