"""Logs a run so that expmonitor can watch it. Copy this one file anywhere: it needs only Python 3.7.

    with Recorder("results", {"lr": 0.01}, last_step=1000) as run:
        for step in range(1, 1001):
            run.train(step, loss=...)

A reader never sees half a file, and a crash loses at most the line being written.
"""

from __future__ import annotations

import json
import os
import re
import struct
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

__all__ = ["Recorder"]
_VERSION = 1


def _to_json(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


@contextmanager
def _atomic_file(path: Path) -> Iterator[IO[bytes]]:
    """Open a temporary file that replaces `path` only once it has been written completely."""
    path.parent.mkdir(exist_ok=True)
    part = path.with_name(f".{path.name}.part")
    try:
        with part.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        for tries_left in reversed(range(100)):
            try:
                part.replace(path)
                break
            except PermissionError:  # Windows refuses while a reader has the file open.
                if os.name != "nt" or not tries_left:
                    raise
                time.sleep(0.1)
    finally:
        if part.exists():
            part.unlink()


def _file_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]*", name):
        raise ValueError(f"{name!r} is not a plain file name. Use letters, digits, dots and dashes.")
    return name


class Recorder:
    """Record a run in the next free `parent/runNNN`, whose path is `self.folder`.

    Used as a context manager, it also records how the run ended.
    """

    def __init__(
        self, parent: str | os.PathLike[str], params: Mapping[str, Any] | None = None, last_step: int | None = None
    ) -> None:
        Path(parent).mkdir(parents=True, exist_ok=True)
        taken = (re.fullmatch(r"run(\d+)", name) for name in os.listdir(parent))
        number = max((int(match.group(1)) for match in taken if match), default=0)
        while True:
            number += 1
            self.folder = Path(parent, f"run{number:03}").absolute()
            try:
                self.folder.mkdir()
                break
            except FileExistsError:  # another job of the same array was quicker
                continue
        self._last_step = last_step
        self._save_state("running")
        self._save("params.json", dict(params or {}))
        self._log = (self.folder / "metrics.jsonl").open("a", encoding="utf-8")

    def _save(self, name: str, values: dict[str, Any]) -> None:
        with _atomic_file(self.folder / name) as file:
            file.write(json.dumps(values, indent=1, default=_to_json).encode())

    def _save_state(self, state: str, reason: str = "") -> None:
        status = {"version": _VERSION, "state": state, "reason": reason, "last_step": self._last_step}
        self._save("expmonitor.json", status)

    def _write(self, subset: str, step: int, values: dict[str, Any]) -> None:
        row = {"step": step, "wall_time": time.time()}
        row.update({key if key == "epoch" else f"{subset}/{key}": value for key, value in values.items()})
        self._log.write(json.dumps(row, default=_to_json) + "\n")
        self._log.flush()

    def train(self, step: int, **values: Any) -> None:
        """Log numbers, or short lists of numbers, as `train/NAME`. A value named `epoch` becomes an x axis."""
        self._write("train", step, values)

    def validation(self, step: int, **values: Any) -> None:
        """Log values as `validation/NAME`."""
        self._write("validation", step, values)

    def test(self, step: int, **values: Any) -> None:
        """Log values as `test/NAME`."""
        self._write("test", step, values)

    def checkpoint(self, name: str) -> Any:
        """Return a context manager for a binary file that appears in `checkpoints/` only once it is complete."""
        return _atomic_file(self.folder / "checkpoints" / _file_name(name))

    def map(self, step: int, density: Any, voxel_size: float, name: str = "model") -> None:
        """Save a numpy array, indexed [x, y, z], as an MRC file. `voxel_size` is in Å."""
        if density.ndim != 3:
            raise ValueError(f"A map has three axes, but this array has shape {density.shape}.")
        data, shape = density.astype("<f4"), density.shape
        cell = [edge * voxel_size for edge in shape]
        header = struct.pack("<10i6f3i", *shape, 2, 0, 0, 0, *shape, *cell, 90, 90, 90, 1, 2, 3)
        header += struct.pack("<3f2i12xi96x", data.min(), data.max(), data.mean(dtype="f8"), 1, 0, 20140)
        header += struct.pack("<4s4sf804x", b"MAP ", b"DD\0\0", data.std(dtype="f8"))
        with _atomic_file(self.folder / "maps" / f"{_file_name(name)}-{step:06}.mrc") as file:
            file.write(header)
            file.write(data.tobytes(order="F"))

    def finish(self, state: str = "finished", reason: str = "") -> None:
        """Close the log and record the final state, which is "finished", "failed" or "aborted"."""
        if state not in ("finished", "failed", "aborted"):
            raise ValueError(f"The state must be finished, failed or aborted, not {state!r}.")
        self._log.close()
        self._save_state(state, reason)

    def __enter__(self) -> Recorder:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if self._log.closed:
            return
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self.finish()
        else:
            stopped = isinstance(error, KeyboardInterrupt)
            self.finish("aborted" if stopped else "failed", f"{kind.__name__}: {error}".rstrip(": "))
