"""Join the event files of a run into its series."""

import posixpath
from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from expmonitor.model.data import Series
from expmonitor.readers.decoders.events.event_file import EventFile, Track
from expmonitor.readers.decoders.events.records import LEVELS
from expmonitor.readers.decoders.history import RestartResolver, confirm_restarts_by_time


class _JoinedTracks:
    """The tracks of one tag from several files, concatenated incrementally."""

    def __init__(self) -> None:
        self._parts: list[Track] = []
        self._lengths: list[int] = []
        self._purges: list[tuple[int, float]] = []
        self._series: Series | None = None

    @cached_property
    def _whole(self) -> Track:
        """The joined points, which are needed only where there are several files."""
        return Track()

    @cached_property
    def _history(self) -> RestartResolver:
        return RestartResolver()

    def is_continued_by(self, parts: list[Track]) -> bool:
        """Return whether `parts` only add points after those that have already been joined."""
        lengths = [len(part.step) for part in self._parts]
        return parts[: len(self._parts)] == self._parts and lengths[:-1] == self._lengths[:-1]

    def series(self, name: str, parts: list[Track], purges: list[tuple[int, float]]) -> Series:
        lengths = [len(part.step) for part in parts]
        if self._series is None or lengths != self._lengths or purges != self._purges:
            self._parts, self._lengths, self._purges = parts, lengths, purges
            whole = parts[0] if len(parts) == 1 else self._extended()
            values = whole.values.array
            quantiles = LEVELS if values.ndim == 2 else ()
            self._series = Series(name, values, whole.step.array, time=whole.time.array, quantiles=quantiles)
            if purges or not whole.step.ordered:
                self._series = self._history.resolve(self._series, purges, np.cumsum(lengths).tolist())
        return self._series

    def _extended(self) -> Track:
        held = len(self._whole.step)
        for part in self._parts:
            self._whole.extend(part.step.array[held:], part.time.array[held:], part.values.array[held:])
            held = max(0, held - len(part.step))
        return self._whole


def by_folder(files: Mapping[str, EventFile]) -> Iterator[tuple[str, dict[str, EventFile]]]:
    """Yield each folder with its event files, both in name order."""
    for folder in sorted(set(map(posixpath.dirname, files))):
        yield folder, {name: files[name] for name in sorted(files) if posixpath.dirname(name) == folder}


class EventSeries:
    """The curves of all event files of a run. Each folder's files are read in name order, as in TensorBoard."""

    def __init__(self) -> None:
        self._known: dict[str, _JoinedTracks] = {}

    def of(self, files: Mapping[str, EventFile]) -> dict[str, Series]:
        """Return the series by metric name, reusing the work of earlier calls."""
        series: dict[str, Series] = {}
        for folder, own in by_folder(files):
            plugins = {tag: plugin for file in reversed(own.values()) for tag, plugin in file.plugins.items()}
            is_hparams = any(file.params for file in own.values()) and "" in map(posixpath.dirname, files)
            for key in dict.fromkeys(key for file in own.values() for key in file.tracks):
                if plugins.get(key[0]) == key[1]:
                    name = key[0] if is_hparams else metric_name(folder, key[0])
                    name = f"{folder}/{key[0]}" if name in series else name
                    tracks = {path: file.tracks[key] for path, file in own.items() if key in file.tracks}
                    parts, purges = list(tracks.values()), list(purges_of(key, tracks, own, files))
                    if name not in self._known or not self._known[name].is_continued_by(parts):
                        self._known[name] = _JoinedTracks()
                    series[name] = self._known[name].series(name, parts, purges)
        return confirm_restarts_by_time(series)


def purges_of(
    key: tuple[str, str], tracks: Mapping[str, Track], own: Mapping[str, EventFile], files: Mapping[str, EventFile]
) -> Iterator[tuple[int, float]]:
    """Yield each purge as the number of points that came before it, and its step.

    A purge reaches its own folder, and from the run's top folder all the others. Another folder's writer may have
    been open before the purge and go on after it, so there the times tell which points came first.
    """
    for path, file in files.items():
        if file.purges and (path in own or "/" not in path):
            base = posixpath.basename(path)
            earlier = {each for each in tracks if posixpath.basename(each) < base}
            for step, time, lengths in file.purges:
                if path in own or not time:
                    before = [len(tracks[each].step) for each in earlier]
                else:
                    before = [
                        int(track.time.array.searchsorted(time, "right" if each in earlier else "left"))
                        for each, track in tracks.items()
                    ]
                yield sum(before) + (lengths.get(key, 0) if path in own else 0), step


def metric_name(folder: str, tag: str) -> str:
    """Return the name of the metric that has this tag in this subfolder of the run."""
    # add_scalars("loss", {"train": x}) writes the tag "loss" into loss/train, or with PyTorch into loss_train.
    subset = folder.removeprefix(f"{tag}/").removeprefix(tag.replace("/", "_") + "_")
    return tag if not subset or tag.startswith(f"{subset}/") else f"{subset}/{tag}"
