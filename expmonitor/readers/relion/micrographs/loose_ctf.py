"""The reader of CTF estimates that belong to no RELION job."""

import re
from collections.abc import Mapping

from expmonitor.model.files import Entry, FetchPolicy, Folder, Rewriting
from expmonitor.model.location import RunId
from expmonitor.model.run import Run
from expmonitor.model.states import State
from expmonitor.readers.base import Reader, Reading, ancestors
from expmonitor.readers.decoders.values.plain import MAX_DOCUMENT
from expmonitor.readers.relion.job import JobData
from expmonitor.readers.relion.micrographs.preprocessing import Preprocessing

_FIT, _JOINED = "_avrot.txt", "micrographs_ctf.star"
_TABLE_NAME = re.compile(r"(?i).*(ctf|mic).*\.star")
_TABLE = re.compile(rb"(?s)(?!.*_rln(ImageName|CoordinateX)\s)(?=.*_rlnMicrographName\s).*_rlnDefocusU\s")
_POLICY = FetchPolicy(rewriting=Rewriting.ROUTINE, limit=MAX_DOCUMENT)
_FEW_FILES = 50  # in a folder with no more than this, every STAR file is examined, whatever its name


class LooseCtfReader(Reader):
    """Reads a STAR table of micrographs with their CTF, or a folder of CTFFIND's outputs."""

    format = "ctf"
    owns_folder = False

    @classmethod
    def wants_head(cls, name: str, folder: Folder) -> bool:
        if not name.endswith(".star") or name.endswith("pipeline.star") or "job.star" in folder.files:
            return False
        return bool(_TABLE_NAME.fullmatch(name)) or len(folder.files) <= _FEW_FILES

    @classmethod
    def claim_file(cls, folder: Folder, name: str, named: bool) -> list[str] | None:
        return [name] if name.endswith(".star") and _TABLE.match(folder.heads.get(name, b"")) else None

    @classmethod
    def claim_folder(cls, folder: Folder) -> list[str] | None:
        fits = [name for name in folder.files if name.endswith(_FIT)]
        names = [name for fit in fits for name in (fit.removesuffix(_FIT) + ".txt", fit) if name in folder.files]
        if not names or any(_JOINED in each.files for each in (folder, *(above for above, _ in ancestors(folder)))):
            return None
        return names

    @classmethod
    def fetch_policies(cls, entries: Mapping[str, Entry], file: str | None) -> dict[str, FetchPolicy]:
        return {file: _POLICY} if file else Preprocessing.policies(entries)

    def __init__(self, id: RunId, file: str | None) -> None:
        super().__init__(id, file)
        self._results = Preprocessing(file)

    def read_runs(self, reading: Reading) -> list[Run]:
        job = JobData(self.id, "CtfFind", bool(self.file), {})
        self._results.read(reading, job)
        # Nothing marks the end of CTFFIND's work on a folder.
        state, evidence = (State.FINISHED, "A table on its own.") if self.file else (State.RUNNING, "")
        results = {"summary": job.summary, "acquisition": job.acquisition, "tables": job.tables} | job.fields
        return [self.run(state=state, evidence=evidence, kind=job.kind, iterates=False, **results)]
