"""Read the job id that Hydra's launchers record in a job's output folder."""

import re
from collections.abc import Mapping
from pathlib import Path

from expmonitor.model.files import Entry, FetchPolicy, Folder
from expmonitor.model.run import Run, origin_of
from expmonitor.model.states import Job
from expmonitor.readers.base import Reader, Reading, ancestors
from expmonitor.readers.decoders.values.documents import MAX_PARAMETER_FILE, parse_yaml
from expmonitor.readers.training.layouts import HYDRAS_SETTINGS

RECORD_POLICY = FetchPolicy(limit=MAX_PARAMETER_FILE)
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
    """The reader of Hydra's settings in a folder that is no run itself. They give the job of the runs below it."""

    format = "job record"
    only_logs = True

    @classmethod
    def claim_file(cls, folder: Folder, name: str, named: bool) -> list[str] | None:
        if named or not f"/{folder.path}/{name}".endswith(f"/{HYDRAS_SETTINGS}"):
            return None
        is_sweep = any(".submitit" in above.folders or "multirun.yaml" in above.files for above, _ in ancestors(folder))
        return [name] if is_sweep else None

    @classmethod
    def fetch_policies(cls, entries: Mapping[str, Entry], file: str | None) -> dict[str, FetchPolicy]:
        return dict.fromkeys(entries, RECORD_POLICY)

    def read_runs(self, reading: Reading) -> list[Run]:
        return [self.run(job=reading.parsed(name, recorded_job)) for name in reading.entries]
