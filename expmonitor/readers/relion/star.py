"""RELION's STAR files, each reduced to the little that a monitor shows."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from expmonitor.errors import PARSE_ERRORS, Damaged, FileError, Torn, problem_with
from expmonitor.model import Array, Profile
from expmonitor.readers.decoders.values import literal, number, whole_file

_POSTPROCESS_CURVES = {
    "rlnFourierShellCorrelationCorrected": "Corrected",
    "rlnFourierShellCorrelationUnmaskedMaps": "Unmasked",
    "rlnFourierShellCorrelationMaskedMaps": "Masked",
    "rlnCorrectedFourierShellCorrelationPhaseRandomizedMaskedMaps": "Phase-randomised",
}


class Star:
    """The blocks of one STAR file."""

    def __init__(self, path: Path) -> None:
        from gemmi import cif

        self.text = whole_file(path).decode(errors="replace")
        if not self.text.endswith("\n"):
            raise Torn("it ends in the middle of a line")
        try:
            self.blocks = {block.name: block for block in cif.read_string(self.text, check_level=0)}
        except (ValueError, RuntimeError) as error:  # a cut row is the usual cause
            raise Torn(f"it does not parse ({error})") from None

    def _items(self, name: str) -> Any:
        if name not in self.blocks:
            raise Torn(f"it has no block data_{name}")
        return self.blocks[name]

    def pairs(self, block: str) -> dict[str, Any]:
        return {item.pair[0][1:]: literal(item.pair[1].strip('"')) for item in self._items(block) if item.pair}

    def columns(self, block: str) -> dict[str, Array]:
        """The numeric columns of a loop."""
        columns = {}
        for loop in (item.loop for item in self._items(block) if item.loop):
            cells = loop.values
            for index, tag in enumerate(loop.tags):
                try:
                    columns[tag[1:]] = np.array(cells[index :: len(loop.tags)], dtype=float)
                except ValueError:  # file names
                    continue
        return columns


@dataclass(frozen=True)
class Model:
    """What is shown of an iteration's model file."""

    general: dict[str, Any]
    classes: dict[str, Array]
    fsc: tuple[Array, Array] | None
    closed: bool  # the tables after the ones that we use are there too


def read_model(path: Path) -> Model:
    star = Star(path)
    general, classes = star.pairs("model_general"), star.columns("model_classes")
    count = int(number(general.get("rlnNrClasses")) or 1)
    if len(classes.get("rlnClassDistribution", ())) < count:
        raise Torn("it lists only some of its classes")
    shells = star.columns("model_class_1") if "model_class_1" in star.blocks else {}
    frequency, fsc = shells.get("rlnResolution"), shells.get("rlnGoldStandardFsc")
    # RELION ends each table with a blank line, and a 3-D model with each class's orientations.
    last = f"model_pdf_orient_class_{count}" if general.get("rlnReferenceDimensionality") == 3 else "model_groups"
    closed = last in star.blocks and bool(re.search(r"\n\s*\n\Z", star.text[-80:]))
    curve = (frequency, fsc) if frequency is not None and fsc is not None and fsc[1:].any() else None
    return Model(general, classes, curve, closed or "rlnNrGroups" not in general)


@dataclass(frozen=True)
class Optimiser:
    """An iteration's settings and progress."""

    general: dict[str, Any]
    options: dict[str, Any]  # of the command line
    version: str


def read_optimiser(path: Path) -> Optimiser:
    star = Star(path)
    version = re.search(r"version (\S+)", star.text[:200].partition("\n")[0])
    return Optimiser(star.pairs("optimiser_general"), _options(star.text), version[1] if version else "")


def _options(text: str) -> dict[str, Any]:
    line = re.search(r"(?m)^# (--.*)", text[:20000])
    options = (part.strip().partition(" ") for part in re.split(r"(?:^|\s)--", line[1] if line else "")[1:])
    return {name: literal(value.strip()) if value else True for name, _, value in options}


def read_sampling(path: Path) -> dict[str, Any]:
    return Star(path).pairs("sampling_general")


def read_job(path: Path) -> dict[str, Any]:
    """job.star, which gemmi often rejects: RELION leaves values such as $SCRATCH unquoted."""
    options = {}
    for line in whole_file(path).decode(errors="replace").splitlines():
        try:
            words = shlex.split(line)
        except ValueError:  # a lone quote in a free-text option
            words = line.split(None, 1)
        if len(words) > 1 and not words[0].startswith("#") and not re.match(r"_rlnJobOption", words[0]):
            options[words[0].removeprefix("_")] = literal(" ".join(words[1:]))
    return options


def read_postprocess(path: Path) -> tuple[dict[str, Any], tuple[Profile, ...]]:
    star = Star(path)
    shells = star.columns("fsc")
    if "rlnResolution" not in shells:
        raise Torn("its FSC table is empty")
    curves = ((label, shells[key]) for key, label in _POSTPROCESS_CURVES.items() if key in shells)
    profiles = [Profile("fsc", label, shells["rlnResolution"], curve) for label, curve in curves]
    guinier = star.columns("guinier") if "guinier" in star.blocks else {}
    for key, curve in guinier.items():
        if key.startswith("rlnLogAmplitudes") and "rlnResolutionSquared" in guinier:
            shown = np.where(curve > -99, curve, np.nan)  # -99 stands for the logarithm of zero
            label = key.removeprefix("rlnLogAmplitudes")
            profiles.append(Profile("guinier", label, guinier["rlnResolutionSquared"], shown))
    return _options(star.text) | star.pairs("general"), tuple(profiles)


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
