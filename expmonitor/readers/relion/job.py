"""A job's type, what is known of it during a read, and the interface of the file groups that add to that."""

import re
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from expmonitor.model.data import Array, Series, Table, Volume
from expmonitor.model.files import Entry, FetchPolicy, Folder
from expmonitor.model.location import RunId
from expmonitor.model.profile import Profile
from expmonitor.model.states import Verdict
from expmonitor.readers.base import Reading
from expmonitor.readers.relion.pipeline import PIPELINE

JOB = re.compile(r"[A-Z]\w+/job\d+")
TYPES = re.compile(
    "Refine3D|Class3D|Class2D|InitialModel|PostProcess|"
    "Import|MotionCorr|CtfFind|(Manual|Auto)Pick|Picks|Extract|Select|Sort|MaskCreate|JoinStar|Subtract|Polish"
    "|CtfRefine|LocalRes|MultiBody|External|Reconstruct.*|Denoise|Tomograms|AlignTiltSeries|ExcludeTiltImages"
    "|DynaMight|ModelAngelo|PseudoSubtomo|FrameAlignTomo|CtfRefineTomo"
)
# A job file gives the type as a number up to RELION 3.1, and as a label such as relion.ctffind.ctffind4 from 4.0.
_IN_ORDER = (
    "Import MotionCorr CtfFind ManualPick AutoPick Extract Sort Select Class2D Class3D Refine3D Polish MaskCreate "
    "JoinStar Subtract PostProcess LocalRes MovieRefine InitialModel MultiBody Polish CtfRefine"
)
_NUMBERED = dict(enumerate(_IN_ORDER.split()))
_LABELLED = {kind.lower(): kind for kind in (*_NUMBERED.values(), "AlignTiltSeries", "ExcludeTiltImages")} | {
    "importtomo": "Import",
    "reconstructtomograms": "Tomograms",
    "denoisetomo": "Denoise",
    "pseudosubtomo": "Extract",
    "reconstructparticletomo": "Reconstruct",
    "ctfrefinetomo": "CtfRefine",
    "framealigntomo": "Polish",
}
_OUTPUTS = {
    "corrected_micrographs.star": "MotionCorr",
    "micrographs_ctf.star": "CtfFind",
    "summary.star": "AutoPick",
    "particles_ctf_refine.star": "CtfRefine",
    "shiny.star": "Polish",
}
_MICROGRAPH_OUTPUTS = {
    "_avrot.txt": "CtfFind",
    "_autopick.star": "AutoPick",
    "_manualpick.star": "ManualPick",
    "_extract.star": "Extract",
    "_tracks.star": "Polish",
    "_defocus_fit.star": "CtfRefine",
}
_SAMPLED = 100  # names in each subfolder


def kind_by_path(path: str) -> str:
    """Return the name of the job's parent folder, or "" outside the usual layout."""
    last = path.split("/")[-2:]
    is_alias = len(last) == 2 and TYPES.fullmatch(last[0])
    return last[0] if is_alias or JOB.fullmatch("/".join(last)) else ""


def kind_by_listing(folder: Folder) -> str:
    """Return the type that the path gives, or else that of a job whose files show that it works on micrographs."""
    if TYPES.fullmatch(by_path := kind_by_path(folder.path)):
        return by_path
    if (kind := _kind_by_outputs(folder.files)) or not ("job.star" in folder.files or "run.job" in folder.files):
        return kind or by_path
    for _, below in folder.below():
        for name in islice(below.files, _SAMPLED):
            if kind := next((kind for end, kind in _MICROGRAPH_OUTPUTS.items() if name.endswith(end)), ""):
                return kind
            if name.endswith(".star") and f"{name[:-5]}.log" in below.files:
                return "MotionCorr"
    above = folder.parent and folder.parent.parent
    return by_path if not above or PIPELINE in above.files else ""


def kind_by_contents(path: str, options: Mapping[str, Any], names: Container[str]) -> str:
    """Return the type that the path gives, or else the type that the job file's options or the outputs give."""
    if TYPES.fullmatch(by_path := kind_by_path(path)):
        return by_path
    label = str(options.get("rlnJobTypeLabel", "")).removeprefix("relion.").partition(".")[0]
    stated = _LABELLED.get(label) or _NUMBERED.get(options.get("rlnJobType", options.get("job_type", -1)))
    return stated or _kind_by_outputs(names) or by_path


def _kind_by_outputs(names: Container[str]) -> str:
    return next((kind for name, kind in _OUTPUTS.items() if name in names), "")


@dataclass
class JobData:
    """What is known of a job during one read. Each file group adds to it in turn."""

    id: RunId
    kind: str  # such as Class3D; empty if neither its path nor its files tell
    has_ended: bool  # it has an exit marker
    params: dict[str, Any]  # at first, those of its job file
    verdict: Verdict | None = None  # used only if there is no exit marker
    missing_output: str = ""  # a sentence on what an ended job should have written
    series: dict[str, Series] = field(default_factory=dict)
    summary: dict[str, Any] = field(default_factory=dict)
    acquisition: dict[str, float] = field(default_factory=dict)
    tables: dict[str, Table] = field(default_factory=dict)
    volumes: list[Volume] = field(default_factory=list)
    profiles: list[Profile] = field(default_factory=list)
    fields: dict[str, Any] = field(default_factory=dict)  # further fields of the `Run`

    @property
    def log(self) -> str:
        """Return the name of the job's log, or "" for a further output root in a folder, since it has none."""
        return "" if self.id.part else "run.out"

    def add_optics(self, pixel_sizes: Array, voltages: Array) -> None:
        """Record the pixel size and the voltage, each only if the optics groups that state it agree."""
        for facts, key, values in (self.summary, "pixel_size", pixel_sizes), (self.acquisition, "voltage", voltages):
            if len(stated := np.unique(values[values > 0])) == 1:
                facts[key] = float(stated[0])


class FileGroup:
    """A reader of related files in a job. Its class methods see only listings, and an instance follows one job."""

    @classmethod
    def files(cls, folder: Folder) -> list[str]:
        """Return the relative paths of this group's files in a job's folder."""
        raise NotImplementedError

    @classmethod
    def policies(cls, entries: Mapping[str, Entry]) -> dict[str, FetchPolicy]:
        """Return the fetch policies of this group's files, given all of the job's files."""
        raise NotImplementedError

    def read(self, reading: Reading, job: JobData) -> None:
        """Parse this group's files and add the results to `job`."""
        raise NotImplementedError
