"""The interface of the classes that each read one group of a RELION job's files."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from expmonitor.model.data import Series, Table, Volume
from expmonitor.model.files import Entry, FetchPolicy, Folder
from expmonitor.model.location import RunId
from expmonitor.model.profile import Profile
from expmonitor.model.states import Verdict
from expmonitor.readers.base import Reading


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
