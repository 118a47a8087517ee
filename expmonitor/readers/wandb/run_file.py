"""Parse a .wandb file as far as it has been written."""

from __future__ import annotations

import os
import tempfile
import weakref
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from expmonitor.model.errors import Damaged
from expmonitor.model.run import origin_of
from expmonitor.model.states import Job, Log
from expmonitor.readers.wandb import messages
from expmonitor.readers.wandb.batches import Batch
from expmonitor.readers.wandb.framing import Framing
from expmonitor.readers.wandb.history import RowHistory
from expmonitor.readers.wandb.messages import MALFORMED, NO_PROGRAM, Message, history_row, leaves, put, remove


@dataclass(frozen=True)
class _ConsoleLog(Log):
    """A log whose file belongs to a `Console`."""

    owner: Console | None = field(default=None, compare=False)  # keeps the file alive while a run shows it


class Console:
    """A run's console output, collected from its records into a temporary file that is deleted with this object."""

    def __init__(self) -> None:
        self.new: list[bytes] = []
        self._path: Path | None = None
        self._size = 0

    def flush(self) -> None:
        text, self.new = b"".join(self.new), []
        if not text:
            return
        if self._path is None:
            handle, name = tempfile.mkstemp(prefix="expmonitor-console-")
            os.close(handle)
            self._path = Path(name)
            weakref.finalize(self, self._path.unlink, missing_ok=True)
        with open(self._path, "ab", opener=_existing) as file:
            file.write(text)
            self._size = file.tell()

    def logs(self) -> tuple[Log, ...]:
        return (_ConsoleLog("console", self._path, self._size, owner=self),) if self._path else ()


def _existing(path: str, flags: int) -> int:
    """Open without creating. A deleted file must not be recreated in a shared folder with wider permissions."""
    return os.open(path, flags & ~os.O_CREAT)


class RunFile:
    """An incremental parser for the records of one .wandb file."""

    chunk_size = 1 << 20

    def __init__(self) -> None:
        self._framing = Framing()
        self.problems, self.holes = self._framing.problems, self._framing.holes
        self.history, self.console = RowHistory(), Console()
        self.id = self.name = ""
        self.tags: tuple[str, ...] = ()
        self.config: dict[str, Any] = {}
        self.summary: dict[str, Any] = {}  # with nested keys joined by "/"
        self.exit_code: int | None = None
        self.job: Job | None = None
        self.origin: dict[str, str] = {}

    def feed(self, data: bytes, offset: int) -> int:
        records = list(self._framing.records(data))
        batch, rows = Batch([record for _, record in records]), []
        is_row = batch.is_row.tolist()
        for index in np.flatnonzero(~batch.is_superseded).tolist():
            if is_row[index]:
                rows.append(self.history.reserve_row())
                continue
            start, record = records[index]
            try:
                self._take(Message(record), start)
            except (*MALFORMED, Damaged):
                self._framing.report(f"the record at byte {start:,} is malformed. It is skipped, and the rest is read")
        self.history.fill_rows(np.array(rows), batch.columns)
        self.history.settle()
        try:
            self.console.flush()
        except OSError as error:
            self._framing.report(
                f"some of its console could not be put in a temporary file ({error.strerror}). Make room in the "
                "temporary folder, or set TMPDIR, and open the run again"
            )
        return self._framing.offset - offset

    def _take(self, record: Message, start: int) -> None:
        for kind in record.fields:
            match kind:
                case messages.HISTORY:
                    self.history.add(history_row(record.last(kind)), start)
                case messages.OUTPUT | messages.RAW_OUTPUT:
                    self.console.new.append(record.part(kind).last(3))
                case messages.LOGGED_LINE:
                    self.console.new.append(record.part(kind).last(1).removesuffix(b"\n") + b"\n")
                case messages.STATS:
                    self._stats(record.part(kind))
                case messages.RUN:
                    self._run(record.part(kind))
                case messages.CONFIG:
                    self._config(record.part(kind))
                case messages.SUMMARY:
                    self.summary.update(leaves({"/".join(key): value for key, value in record.part(kind).items(1)}))
                case messages.METRIC:
                    self._metric(record.part(kind))
                case messages.EXIT:
                    self.exit_code = record.part(kind).integer(1)
                case messages.ENVIRONMENT:
                    self._environment(record.part(kind))

    def _run(self, run: Message) -> None:
        """Apply a run record, which W&B writes again in full when the name or the tags change."""
        self.name, self.tags = run.text(8) or self.name, tuple(run.texts(10))
        self.id = run.text(1) or self.id
        self.origin |= origin_of(host=run.text(13), commit=run.part(21).text(2))
        self._config(run.part(4))

    def _config(self, config: Message) -> None:
        for key, value in config.items(1):
            if key[0] != "_wandb":
                put(self.config, key, value)
        for key, _ in config.items(2):
            remove(self.config, key)

    def _metric(self, metric: Message) -> None:
        if step_metric := metric.text(4):
            self.history.step_metrics[metric.text(1) or metric.text(2)] = step_metric

    def _stats(self, stats: Message) -> None:
        time = stats.part(2)
        values = {".".join(key): value for key, value in stats.items(3)}
        self.history.add_system(values, time.integer(1) + time.integer(2) / 1e9)

    def _environment(self, environment: Message) -> None:
        program = environment.text(6).removesuffix(NO_PROGRAM)
        self.origin |= origin_of(program, environment.texts(5), environment.text(12), environment.part(9).text(2))
        slurm = {entry.text(1): entry.text(2) for entry in map(Message, environment.all(27))}
        if raw_id := slurm.get("job_id"):
            array, task = slurm.get("array_job_id"), slurm.get("array_task_id")
            self.job = Job(f"{array}_{task}" if array and task else raw_id, raw_id=raw_id)
