"""A job's output and errors, where they lie in no run's folder."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from expmonitor.files import LOG_POLICY, Entry, FetchPolicy, Folder
from expmonitor.model.run import Run
from expmonitor.readers.base import Reader, Reading
from expmonitor.readers.companions.job_logs import errors_beside, is_console_log, is_job_log, output_beside
from expmonitor.readers.training.heads import is_log as is_table

TAIL = 128 << 10  # a folder of submission can hold thousands
_POLICY = replace(LOG_POLICY, tail=TAIL)


class LogReader(Reader):
    """Its run has only logs. Whether that is listed depends on the runs around it: see `tracking.jobs`."""

    format = "log"
    only_logs = True

    @classmethod
    def claim_file(cls, folder: Folder, name: str, named: bool) -> list[str] | None:
        if not (is_job_log(name) or (named and is_console_log(name))):
            return None
        if named and is_table(folder.heads.get(name, b"")):
            return None
        if not named and output_beside(name) != name and output_beside(name) in folder.files:
            return None
        return [each for each in dict.fromkeys([name, errors_beside(name)]) if each in folder.files]

    @classmethod
    def fetch_policies(cls, entries: Mapping[str, Entry], file: str | None) -> dict[str, FetchPolicy]:
        return dict.fromkeys(entries, _POLICY)

    def read_runs(self, reading: Reading) -> list[Run]:
        return [self.run(name="/".join(self.id.place.path.split("/")[-2:]))]  # a log's own name says little


class OutsideLogReader(LogReader):
    """For a log that lies under no location. It is in no search, so its copy is never taken for a run."""

    format = "job log"
