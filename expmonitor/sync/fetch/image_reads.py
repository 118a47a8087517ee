"""Reads a large image as a reduced copy that improves pass by pass, from a host or from this computer.

The image may lie outside any run, and nothing of it is stored in the cache.
"""

import math
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from expmonitor.model.errors import Damaged, IncompleteFile, MonitorError, as_file_error
from expmonitor.model.previews import Array, MapLayout, ReducedImage
from expmonitor.model.system import system_path
from expmonitor.readers.decoders.mrc import map_layout, map_policy
from expmonitor.readers.decoders.values.plain import MAX_DOCUMENT, too_large, whole_file
from expmonitor.remote.failures import LinkError
from expmonitor.remote.ssh.sftp import Sftp, Task
from expmonitor.sync.fetch.previewer import identify, read_parts
from expmonitor.sync.fetch.ranges import Part, PartRead, read_ranges

_EDGE = 512  # the most pixels along an edge of the reduced image
_LARGE_BLOCK = 5
_WINDOW = 3 << 19  # the most bytes in flight, which the next image has to wait for


class _Averager:
    """Averages the square blocks of a file's first section. Each pass adds one more row to every block."""

    def __init__(self, layout: MapLayout | None) -> None:
        if layout is None:
            raise Damaged("it is compressed, so it cannot be read in parts. Unpack it")
        # Coordinates of picks count the file's columns and rows, whatever axes its header assigns to them.
        order = np.argsort(layout.strides, kind="stable").tolist()
        (width, height, _), (a, b, c) = (layout.shape[axis] for axis in order), sorted(layout.strides)
        self._layout = replace(layout, shape=(width, height, 1), strides=(a, b, c))
        self._block = math.ceil(max(width, height) / _EDGE)
        self._starts = np.arange(0, width, self._block)
        self._sums = np.zeros((len(self._starts), math.ceil(height / self._block)))
        self._counts, self._rows_read = np.zeros_like(self._sums), 0

    def passes(self) -> Iterator[list[PartRead]]:
        """Yield the rows of each pass. For a large image, the first pass is halved so that it arrives sooner."""
        height, block = self._layout.shape[1], self._block
        passes = [range(offset, height, block) for offset in range(block)]
        if block >= _LARGE_BLOCK:
            passes[:1] = passes[0][::2], passes[0][1::2]
        for rows in filter(None, passes):
            yield [PartRead(self._layout, Part(1, row, 1)) for row in rows]

    def add(self, rows: Mapping[Part, Array]) -> ReducedImage:
        """Add the rows of one pass, and return the image so far. Pixels that are not finite are left out."""
        values = np.column_stack(list(rows.values()))
        known, blocks = np.isfinite(values), [part.at // self._block for part in rows]
        self._sums[:, blocks] += np.add.reduceat(np.where(known, values, 0), self._starts, dtype=float)
        self._counts[:, blocks] += np.add.reduceat(known, self._starts, dtype=float)
        self._rows_read += len(rows)
        means = self._sums / np.where(self._counts, self._counts, np.nan)
        if self._rows_read < means.shape[1]:  # Only every other row of blocks has been read.
            means[:, 1::2] = means[:, :-1:2]
        return ReducedImage(means, self._block, self._rows_read / self._layout.shape[1], self._layout)


@dataclass(eq=False)
class ImageRead:
    """A request for an image, or with `parse` for a small file that goes with one.

    `deliver` is called on the reading thread with each `ReducedImage`, the parsed file, or an exception.
    """

    path: str  # on the host
    deliver: Callable[[Any], object]
    parse: Callable[[bytes], Any] | None = None
    is_cancelled: bool = False  # Any thread may set this.

    def report(self, result: object) -> None:
        """Deliver a result, unless the request has been cancelled."""
        if not self.is_cancelled:
            self.deliver(result)

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        name = self.path.rpartition("/")[2]
        try:
            with as_file_error(name):
                try:
                    yield
                except (FileNotFoundError, NotADirectoryError):
                    self.report(MonitorError(f"{name} is not there. It was not written, or it has been deleted."))
        except LinkError:
            raise
        except Exception as error:  # It affects only this file.
            self.report(error)

    def from_host(self, sftp: Sftp) -> Task[None]:
        """Read the file over SFTP."""
        with self._reporting_errors():
            reply = sftp.request_stat(self.path)
            yield
            found = reply.attributes()
            _check_is_file(found.mode)
            if self.parse:
                self.report(self.parse((yield from self._whole(sftp, found.size))))
                return
            version, _ = yield from identify(sftp, self.path, map_policy(current=False))
            averager = _Averager(version.layout if version else None)
            assert version
            for reads in averager.passes():
                self.report(averager.add((yield from read_parts(sftp, self.path, version, reads, _WINDOW))))

    def _whole(self, sftp: Sftp, size: int) -> Task[bytes]:
        if size > MAX_DOCUMENT:
            raise too_large(size, MAX_DOCUMENT)
        opened = sftp.open(self.path)
        yield
        handle = opened.data()
        try:
            return (yield from read_ranges(sftp, handle, [(0, size)], _WINDOW, lambda: None))
        finally:
            sftp.release(handle)

    def from_disk(self) -> None:
        """Read the file on this computer."""
        with self._reporting_errors():
            path = Path(system_path(self.path))
            _check_is_file(path.stat().st_mode)
            if self.parse:
                self.report(self.parse(whole_file(path)))
                return
            with path.open("rb") as file:

                def values(read: PartRead) -> Array:
                    file.seek(read.ranges[0][0])
                    if len(data := file.read(read.size)) < read.size:
                        raise IncompleteFile("it ends early")
                    return read.values(data)

                averager = _Averager(map_layout(file.read(1024)))
                for reads in averager.passes():
                    if self.is_cancelled:
                        return
                    self.report(averager.add({read.part: values(read) for read in reads}))


def _check_is_file(mode: int) -> None:
    """Refuse anything but a regular file, since opening a pipe would wait forever."""
    if not stat.S_ISREG(mode):
        raise Damaged("it is not a regular file. Check the table that names it")
