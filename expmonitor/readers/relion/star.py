"""RELION's STAR files, each reduced to the little that a monitor shows."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from expmonitor.errors import Torn
from expmonitor.model.data import Array
from expmonitor.readers.decoders.values import literal, number, whole_file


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
    return Optimiser(star.pairs("optimiser_general"), options_in(star.text), version[1] if version else "")


def options_in(text: str) -> dict[str, Any]:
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
