"""The poses in a particle file."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from expmonitor.errors import PARSE_ERRORS, Damaged, FileError, problem_with
from expmonitor.files import Entry, FetchPolicy, FetchPriority
from expmonitor.model.data import Array, Artifact
from expmonitor.model.profile import Profile
from expmonitor.readers.base import Reading


def read_poses(path: Path) -> tuple[Profile, ...]:
    """Histograms of a particle file's poses. It can hold millions of rows, so it is read in pieces."""
    try:
        poses = _pose_columns(path)
    except PARSE_ERRORS as error:
        raise FileError(problem_with(path.name, error)) from None
    profiles = []
    if {"rlnAngleRot", "rlnAngleTilt"} <= poses.keys() and poses["rlnAngleTilt"].any():
        rot, tilt = np.radians(poses["rlnAngleRot"]), np.radians(poses["rlnAngleTilt"])
        azimuth = np.degrees(np.arctan2(np.sin(rot) * np.sin(tilt), np.cos(rot) * np.sin(tilt)))
        # Bins even in height have equal areas.
        x, height, share = _cloud(azimuth, np.cos(tilt), [np.linspace(-180, 180, 49), np.linspace(-1, 1, 25)])
        profiles.append(Profile("directions", "", x, np.degrees(np.arcsin(height)), share))
    if "rlnAnglePsi" in poses:
        counts, edges = np.histogram(poses["rlnAnglePsi"] % 360, 36, (0, 360))
        profiles.append(Profile("in_plane", "", edges[:-1] + 5, counts / counts.sum()))
    if {"rlnOriginXAngst", "rlnOriginYAngst"} <= poses.keys():
        profiles.append(Profile("shifts", "", *_cloud(poses["rlnOriginXAngst"], poses["rlnOriginYAngst"], 21)))
    return tuple(profiles)


def _cloud(x: Array, y: Array, bins: Any) -> tuple[Array, Array, Array]:
    counts, x_edges, y_edges = np.histogram2d(x, y, bins)
    i, j = np.nonzero(counts)
    return (x_edges[i] + x_edges[i + 1]) / 2, (y_edges[j] + y_edges[j + 1]) / 2, counts[i, j] / len(x)


def _pose_columns(path: Path) -> dict[str, Array]:
    with path.open(errors="replace") as file:
        labels: list[str] = []
        for line in file:
            if line.startswith("loop_"):
                labels = []
            elif line.startswith("_"):
                labels.append(line.split()[0][1:])
            elif line.strip() and "rlnAnglePsi" in labels:
                break
        else:
            raise Damaged("it lists no particle angles. Choose an iteration after the first")
        wanted = {label: index for index, label in enumerate(labels) if re.match("rlnAngle|rlnOrigin", label)}
        pieces, lines = [], [line]
        while lines:
            if rows := [row for row in lines if row.strip()]:
                pieces.append(np.loadtxt(rows, usecols=list(wanted.values()), ndmin=2, quotechar='"'))
            lines = list(islice(file, 10_000))
    table = np.concatenate(pieces)
    return dict(zip(wanted, table[np.isfinite(table).all(axis=1)].T, strict=True))


def poses_in(reading: Reading, file: str, symmetry: str) -> Artifact[tuple[Profile, ...]]:
    return Artifact("poses", file, reading.version(file), partial(read_poses, reading.files.path(file)))


def particle_policies(entries: Mapping[str, Entry], files: Sequence[str]) -> dict[str, FetchPolicy]:
    """For a job's particle files, oldest first."""
    return dict.fromkeys(files, FetchPolicy(FetchPriority.ON_DEMAND, once=True))
