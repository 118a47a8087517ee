"""List the readers in the order in which they may claim files. An error in one reader affects only that answer."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TypeVar

from expmonitor.model.errors import unexpected
from expmonitor.model.files import Entry, FetchPolicy, Folder, RunFiles
from expmonitor.readers.base import Companion, Reader, ReadResult
from expmonitor.readers.blocks import BlocksReader
from expmonitor.readers.companions.gpu_logs import gpu_logs_beside, gpu_logs_in, may_be_gpu_log, with_gpu_metrics
from expmonitor.readers.companions.job_logs import JobLogs, ending_in, in_reading_order, job_logs_in
from expmonitor.readers.companions.parameter_files import tracker_id_in
from expmonitor.readers.cryo.reader import CryoReader
from expmonitor.readers.cryodrgn.reader import CryoDrgn
from expmonitor.readers.cryosparc.reader import CryoSparcReader
from expmonitor.readers.decoders.mrc import MAP_NAME
from expmonitor.readers.dlbs import DlbsReader
from expmonitor.readers.logs.job_record import JobRecordReader
from expmonitor.readers.logs.reader import LogReader
from expmonitor.readers.maps import MOST_IN_A_FOLDER, MapReader
from expmonitor.readers.mlflow.database import DatabaseReader
from expmonitor.readers.mlflow.file_store import FileStoreReader
from expmonitor.readers.plugins import InstalledPlugins, reader_for
from expmonitor.readers.redacting import redact_result
from expmonitor.readers.relion.micrographs.loose_ctf import LooseCtfReader
from expmonitor.readers.relion.reader import RelionReader
from expmonitor.readers.sacred import Sacred
from expmonitor.readers.tensordb import TensorDbReader
from expmonitor.readers.training import claims, layouts
from expmonitor.readers.training.reader import TrainingReader
from expmonitor.readers.training.recorded import RecordedReader
from expmonitor.readers.wandb.reader import WandbReader

T = TypeVar("T")

_SPECIFIC_READERS: list[type[Reader]] = [
    CryoReader,
    RelionReader,
    CryoSparcReader,
    RecordedReader,
    reader_for(CryoDrgn()),
    FileStoreReader,
    DatabaseReader,
    WandbReader,
    BlocksReader,
    TensorDbReader,
    DlbsReader,
    LooseCtfReader,
]
# Tables come last, since they try any file named outright.
_GENERAL: list[type[Reader]] = [MapReader, JobRecordReader, LogReader, TrainingReader]
READERS = [*_SPECIFIC_READERS, *_GENERAL]  # built-in readers whose names no plug-in may take
_REPLACEABLE = [reader_for(Sacred())]  # a plug-in of the same name is used instead
PLUGINS = InstalledPlugins(reader.format for reader in READERS)
COMPANIONS: tuple[Companion, ...] = (JobLogs(),)  # of every run


def _all_readers() -> list[type[Reader]]:
    plugins = PLUGINS.readers()
    kept = (reader for reader in _REPLACEABLE if all(reader.format != each.format for each in plugins))
    return [*_SPECIFIC_READERS, *plugins, *kept, *_GENERAL]


def is_built_in(reader: type[Reader]) -> bool:
    """Return whether the reader is part of expmonitor and not of a plug-in."""
    return reader not in PLUGINS.readers()


def reader_named(name: str) -> type[Reader] | None:
    """Return the reader of the named format, or None if there is none."""
    return next((reader for reader in _all_readers() if reader.format == name), None)


class Discovery:
    """The questions that a search asks of all readers about listings. One host's thread owns each instance."""

    def __init__(self) -> None:
        self.faults: dict[str, str] = {}  # by folder; the owner clears them before it asks again
        self._readers = _all_readers()

    @staticmethod
    def plugin_failures() -> list[str]:
        """Return a message for each plug-in that has failed."""
        return PLUGINS.failures()

    def _ask(self, reader: type[Reader], folder: Folder, question: Callable[..., T], *arguments: object) -> T | None:
        try:
            return question(*arguments)
        except Exception as error:
            if folder.path not in self.faults:
                self.faults[folder.path] = f"it could not be searched for {reader.format} runs. {unexpected(error)}"
            return None

    def wants_head(self, name: str, folder: Folder) -> bool:
        """Return whether any reader needs the first bytes of this file."""
        return any(self._ask(reader, folder, reader.wants_head, name, folder) for reader in self._readers)

    @staticmethod
    def may_be_data(name: str) -> bool:
        """Return whether data sets also have files with such a name, so that many may be judged by a sample."""
        return bool(layouts.TABLE.fullmatch(name) or name.endswith("gz")) and not layouts.is_events(name)

    @staticmethod
    def is_named_like_a_log(name: str) -> bool:
        """Return whether the name suggests a training log."""
        return claims.is_named_like_a_log(name)

    @staticmethod
    def count_skipped_maps(unclaimed: Iterable[str]) -> int:
        """Return how many of the files are maps that were skipped because the folder has too many."""
        count = sum(1 for name in unclaimed if MAP_NAME.fullmatch(name))
        return count if count > MOST_IN_A_FOLDER else 0

    def is_bulk_data(self, folder: Folder, subfolder: str) -> bool:
        """Return whether a known format keeps bulk data in this subfolder, so that the search can skip it."""
        return any(self._ask(reader, folder, reader.owns_subfolder, folder, subfolder) for reader in self._readers)

    def is_inside_a_run(self, folder: Folder) -> bool:
        """Return whether the folder is part of a run above it."""
        return any(self._ask(reader, folder, reader.is_inside_a_run, folder) for reader in self._readers)

    def claim(
        self, folder: Folder, file: str | None, named: bool = False
    ) -> tuple[type[Reader], dict[str, Entry]] | None:
        """Return the first reader that claims the folder or this file in it, with its own and its companions' files."""
        for reader in self._readers:
            if (entries := self._ask(reader, folder, _claimed, reader, folder, file, named)) is not None:
                return reader, entries
        return None


def _claimed(reader: type[Reader], folder: Folder, file: str | None, named: bool) -> dict[str, Entry] | None:
    names = reader.claim_file(folder, file, named) if file else reader.claim_folder(folder)
    if names is None:
        return None
    attached = [name for companion in (*reader.companions, *COMPANIONS) for name in companion.attaches(folder, file)]
    if file is None or reader in (TrainingReader, LogReader):
        attached += gpu_logs_beside(folder, file)
    return {name: folder.entry(name) for name in (*names, *attached)}


def _split_files(
    reader: type[Reader], entries: Mapping[str, Entry], file: str | None
) -> tuple[dict[str, Entry], dict[Companion, list[str]]]:
    """Split files between the reader and its companions. A file that the user named always goes to the reader."""
    own, shares = dict(entries), {}
    for companion in reader.companions if reader.only_logs else (*reader.companions, *COMPANIONS):
        shares[companion] = [name for name in own if name != file and companion.policy(name)]
        for name in shares[companion]:
            del own[name]
    return own, shares


def own_files(reader: type[Reader], entries: Mapping[str, Entry], file: str | None) -> dict[str, Entry]:
    """Return the claim's files without those of its companions, which are not a run by themselves."""
    return _split_files(reader, entries, file)[0]


def parts_of(reader: type[Reader], entries: Mapping[str, Entry], file: str | None) -> list[str]:
    """Return the paths within a run that must not be listed as separate runs."""
    return [] if file else reader.parts(own_files(reader, entries, file))


def policies_for(reader: type[Reader], entries: Mapping[str, Entry], file: str | None) -> dict[str, FetchPolicy]:
    """Return how to fetch each of the claim's files."""
    own, shares = _split_files(reader, entries, file)
    policies = {name: policy for each, names in shares.items() for name in names if (policy := each.policy(name))}
    gpu_logs = {name: FetchPolicy(appended=True) for name in own if may_be_gpu_log(name, file)}
    # A reader of logs would take every file for a log. Any other knows its own files best.
    return policies | gpu_logs | reader.fetch_policies(own, file) | (gpu_logs if reader.only_logs else {})


def read(reader: Reader, files: RunFiles) -> ReadResult:
    """Read a claim with its companions and its reader, and redact the result. Unexpected errors reach the caller."""
    own, shares = _split_files(type(reader), files.entries, reader.file)
    reading = reader.begin(files)
    for companion, names in shares.items():
        companion.read(reading, names)
    gpu_logs = gpu_logs_in(reading, reader.file)
    reading.entries = {name: entry for name, entry in own.items() if name not in gpu_logs}
    runs = [
        replace(run, tracker_id=found) if not run.tracker_id and (found := tracker_id_in(run.params)) else run
        for run in reader.read_runs(reading)
    ]
    if gpu_logs and len(runs) == 1:
        runs = [with_gpu_metrics(runs[0], reading, gpu_logs)]
    policies = policies_for(type(reader), files.entries, reader.file)
    logs = reading.logs(in_reading_order((name for name, policy in policies.items() if policy.is_log), files.entries))
    is_decided = all(run.state.ended and run.is_certain and not run.tracker_id for run in runs)
    ending = None if is_decided else ending_in(reading, logs)
    job_logs = job_logs_in(reading, logs, reader.only_logs)
    versions = reading.good_versions()
    result = ReadResult(
        tuple(replace(run, logs=(*run.logs, *logs)) if logs else run for run in runs),
        tuple(reading.problems),
        reading.policies,
        reading.retry_soon,
        ending,
        versions,
        reading.documents,
        job_logs,
        reading.members,
    )
    return redact_result(result)
