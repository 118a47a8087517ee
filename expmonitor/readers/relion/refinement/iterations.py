"""The iterations of a job: which files belong to each, and what their model, optimiser and sampling files hold."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from expmonitor.model.data import Array
from expmonitor.model.errors import IncompleteFile
from expmonitor.model.files import Entry
from expmonitor.readers.decoders.values.plain import number
from expmonitor.readers.relion.star import Star, read_star

ITERATION_FILE = re.compile(
    r"(?P<root>.+?)(?:_ct(?P<continued>\d+))?(?:_it(?P<number>\d{3,}))?_"
    r"(?P<kind>(?:half[12]_)?model\.star|(?:optimiser|sampling|data)\.star"
    r"|(?:half[12]_)?(?:class|body)\d{3}(?:_unfil)?\.mrc|(?<!unmasked_)classes\.mrcs)"
)
_NOT_A_ROOT = re.compile(r"_half2$|_it\d{3,}")
CLEARLY_LATER = 60  # seconds; copying a job shuffles its files' times by less


@dataclass(frozen=True)
class Iteration:
    """The files of one iteration."""

    number: int | None  # None for auto-refine's final iteration
    files: dict[str, str]  # file names by their ending, such as "model.star"

    @property
    def model(self) -> str | None:
        """Return the name of the model file, which is the first half's in a job with halves."""
        return self.files.get("half1_model.star") or self.files.get("model.star")

    @property
    def maps(self) -> dict[str, str]:
        """Return the map files, each by the name that its map keeps through all iterations.

        An unfiltered half goes by the plain name, unless the regularised one was written beside it.
        """
        maps = {}
        for kind in sorted(kind for kind in self.files if ".mrc" in kind):
            name = kind.partition(".")[0]
            plain = name.removesuffix("_unfil")
            maps[name if f"{plain}.mrc" in self.files else plain] = self.files[kind]
        return maps


def files_by_root(entries: Mapping[str, Entry]) -> dict[str, dict[str, Entry]]:
    """Return the files of each output root (`--o`) that has a model or an optimiser, the longest job's first."""
    files: dict[str, dict[str, Entry]] = defaultdict(dict)
    numbers: dict[str, set[str | None]] = defaultdict(set)
    jobs = set()
    for match in filter(None, map(ITERATION_FILE.fullmatch, entries)):
        files[match["root"]][match[0]] = entries[match[0]]
        if not match["continued"]:
            numbers[match["root"]].add(match["number"])
        if match["kind"].endswith(("model.star", "optimiser.star")):
            jobs.add(match["root"])
    roots = (root for root in jobs if not _NOT_A_ROOT.search(root))
    return {root: files[root] for root in sorted(roots, key=lambda root: (len(numbers[root]), root), reverse=True)}


def live_iterations(entries: Mapping[str, Entry]) -> list[Iteration]:
    """Return the iterations in order, without those that a continuation from an earlier point has replaced."""
    branches: dict[tuple[int, str], dict[int | None, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
    newest: dict[tuple[int, str], float] = defaultdict(float)
    for match in filter(None, map(ITERATION_FILE.fullmatch, entries)):
        if not _NOT_A_ROOT.search(match["root"]):
            key = int(match["continued"] or -1), match["root"]
            branches[key][int(match["number"]) if match["number"] else None][match["kind"]] = match[0]
            newest[key] = max(newest[key], entries[match[0]].mtime)
    if not branches:
        return []
    root = max({root for _, root in branches}, key=lambda root: (len(branches.get((-1, root), ())), root))
    keys = sorted(key for key in branches if key[1] == root)
    # A later continuation from an earlier point abandons the ones in between.
    while any(key[0] >= 0 and newest[key] > newest[keys[-1]] + CLEARLY_LATER for key in keys):
        keys.pop()
    live: dict[int | None, dict[str, str]] = {}
    for key in keys:
        kept = {number: files for number, files in live.items() if number is not None and number <= key[0]}
        live = branches[key] | kept
    numbers = sorted(live, key=lambda number: (number is None, number))
    return [Iteration(number, live[number]) for number in numbers]


@dataclass(frozen=True)
class ModelFile:
    """The parts of an iteration's model file that are shown."""

    general: dict[str, Any]
    classes: dict[str, Array]
    closed: bool  # the tables after the ones that we use are there too
    bodies: dict[str, Array] = field(default_factory=dict)  # of a multi-body job, whose particles are all one class
    curves: dict[int, tuple[Array, Array]] = field(default_factory=dict)  # the FSC of each body from 1, or of the map
    particles: int | None = None  # of one half, where there are halves: in the final model too


def read_model(path: Path) -> ModelFile:
    """Return the general values, classes and FSC curves of a model file."""
    star = read_star(path)
    general = star.pairs("model_general")
    bodies = int(number(general.get("rlnNrBodies")) or 1)
    word, count = ("body", bodies) if bodies > 1 else ("class", int(number(general.get("rlnNrClasses")) or 1))
    rows = star.columns("model_bodies" if bodies > 1 else "model_classes")
    if len(rows.get("rlnClassDistribution", ())) < count:
        raise IncompleteFile("it lists only some of its classes")
    curves = {at: curve for at in range(1, max(bodies, 1) + 1) if (curve := _fsc(star, f"model_{word}_{at}"))}
    # RELION ends each table with a blank line, and a 3-D model with each class's orientations.
    last = f"model_pdf_orient_{word}_{count}" if general.get("rlnReferenceDimensionality") == 3 else "model_groups"
    closed = last in star.blocks and bool(re.search(rb"\n\s*\n\Z", star.data[-80:]))
    closed = closed or "rlnNrGroups" not in general
    counts = star.columns("model_groups").get("rlnGroupNrParticles") if "model_groups" in star.blocks else None
    particles = int(counts.sum()) if counts is not None and 0 < counts.sum() < np.inf else None
    if bodies > 1:
        return ModelFile(general, {"rlnClassDistribution": np.ones(1)}, closed, rows, curves, particles)
    return ModelFile(general, rows, closed, {}, curves, particles)


def _fsc(star: Star, block: str) -> tuple[Array, Array] | None:
    shells = star.columns(block) if block in star.blocks else {}
    frequency, fsc = shells.get("rlnResolution"), shells.get("rlnGoldStandardFsc")
    if frequency is None or fsc is None or not fsc[1:].any():
        return None
    # Both are written with six decimals, which leaves a low frequency only four digits.
    lengths = shells.get("rlnAngstromResolution")
    if lengths is not None and (lengths > 0).all():
        frequency = np.where(np.isclose(1 / lengths, frequency, rtol=0, atol=1e-6), 1 / lengths, frequency)
    return frequency, fsc


@dataclass(frozen=True)
class OptimiserFile:
    """An iteration's settings and progress."""

    general: dict[str, Any]
    options: dict[str, Any]  # of the command line
    version: str


def read_optimiser(path: Path) -> OptimiserFile:
    """Return the values, command line and RELION version of an optimiser file."""
    star = read_star(path)
    version = re.search(r"version (\S+)", star.data[:200].decode(errors="replace").partition("\n")[0])
    return OptimiserFile(star.pairs("optimiser_general"), star.options(), version[1] if version else "")


def read_sampling(path: Path) -> dict[str, Any]:
    """Return the general values of a sampling file."""
    return read_star(path).pairs("sampling_general")


@dataclass(frozen=True)
class ParsedIteration:
    """An iteration whose files have been parsed."""

    step: int  # 0 for the start, and for a final iteration whose number is not known
    names: Iteration
    model: ModelFile | None
    optimiser: OptimiserFile | None
    sampling: dict[str, Any]
    time: float

    @property
    def options(self) -> dict[str, Any]:
        return self.optimiser.options if self.optimiser else {}

    @property
    def is_final(self) -> bool:
        return self.names.number is None

    @property
    def is_start(self) -> bool:
        return self.names.number == 0

    @property
    def known_step(self) -> int | None:
        return None if self.is_final and not self.step else self.step

    @property
    def has_halves(self) -> bool:
        """Return whether the particles are split. Only auto-refine, which splits them, writes a final model."""
        return self.is_final or "half1_model.star" in self.names.files
