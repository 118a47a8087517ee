"""Read the parameters and the job id that Hydra records in a job's output folder."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from expmonitor.model.files import Entry, FetchPolicy, Folder
from expmonitor.model.run import Run, origin_of
from expmonitor.model.states import Job
from expmonitor.readers.base import Reader, Reading
from expmonitor.readers.companions.parameter_files import is_incidental, read_overrides
from expmonitor.readers.decoders.values.documents import MAX_PARAMETER_FILE, parse_yaml, read_params
from expmonitor.readers.training.layouts import JOB_MARK

RECORD_POLICY = FetchPolicy(limit=MAX_PARAMETER_FILE)
_FILES = _SETTINGS, _CONFIG, _OVERRIDES = "hydra.yaml", "config.yaml", "overrides.yaml"
_JOB = re.compile(r"(?m)^ {4}id: ['\"]?([1-9][0-9]*(?:_[0-9]+)?)['\"]?\s+num: (\d+)")
_TASK = re.compile(r"(?m)^ {4}task:(.*\n(?: {4}[ -].*\n)*) {2}job:\n {4}name: ([\w.-]+)$")


def recorded_command(path: Path) -> dict[str, str]:
    """Return the job's name and overrides in Hydra's settings, as a run's origin. The name is its script's stem."""
    found = _TASK.search(path.read_text(encoding="utf-8", errors="replace"))
    return origin_of(found[2], parse_yaml(found[1])) if found else {}


def recorded_job(path: Path) -> Job | None:
    """Return the job in Hydra's settings. A launcher without a scheduler gives a task's number as its id."""
    found = _JOB.search(path.read_text(encoding="utf-8", errors="replace"))
    return Job(found[1]) if found and found[1] != found[2] else None


class JobRecordReader(Reader):
    """The reader of `.hydra` in a folder that is no run itself. It gives the runs below their job and parameters."""

    format = "job record"
    only_logs = True

    @classmethod
    def claim_file(cls, folder: Folder, name: str, named: bool) -> list[str] | None:
        if named or name not in _FILES or folder.path.rpartition("/")[2] != JOB_MARK:
            return None
        names = [each for each in _FILES if each in folder.files]
        return names if name == names[0] else None

    @classmethod
    def fetch_policies(cls, entries: Mapping[str, Entry], file: str | None) -> dict[str, FetchPolicy]:
        return dict.fromkeys(entries, RECORD_POLICY)

    def read_runs(self, reading: Reading) -> list[Run]:
        params: dict[str, Any] = {}
        for name, parse in ((_OVERRIDES, read_overrides), (_CONFIG, read_params)):
            if name in reading.entries:
                params |= reading.parsed(name, parse) or {}
        job = reading.parsed(_SETTINGS, recorded_job) if _SETTINGS in reading.entries else None
        return [self.run(job=job, params=params, incidental=frozenset(filter(is_incidental, params)))]
