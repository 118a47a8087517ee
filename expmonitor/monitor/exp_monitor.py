"""`ExpMonitor`, the handle for one run: its newest snapshot, its statistics and maps, its files and its attempts."""

import os
import posixpath
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import partial
from typing import Any, Self

import numpy as np

from expmonitor.analysis.curves.progress import AXES, THROUGHPUT, axis, throughput
from expmonitor.analysis.curves.smoothing import moving_average, whole_number
from expmonitor.model.data import Array, Series, Volume
from expmonitor.model.errors import MonitorError
from expmonitor.model.location import Location, RunId, parse_location, remote_location
from expmonitor.model.previews import PreviewRequest
from expmonitor.model.run import Run
from expmonitor.model.states import State
from expmonitor.monitor.display import run_html
from expmonitor.monitor.host_driver import HostDriver
from expmonitor.monitor.host_group import HostGroup
from expmonitor.runs.run_loader import RunStatus
from expmonitor.sync.cache.store import Cache
from expmonitor.sync.fetch.image_reads import ImageRead
from expmonitor.sync.hosts.host import Attempt, Settings

PathLike = str | os.PathLike[str]
_TIMING = "like_timing_"
_SUBSET_PREFIXES = {
    "train": ("train/", "TrainLog/"),
    "test": ("test/", "TestLog/"),
    "val": ("val/", "validation/", "ValidLog/"),
    "validation": ("validation/", "val/", "val_", "ValidLog/"),
}


class NoSuchName(MonitorError, KeyError):
    """A metric or a run was looked up by an unknown name. Scripts may catch it as a KeyError."""

    def __str__(self) -> str:
        return str(self.args[0])


def location_from_parts(expbase: PathLike, rbase: PathLike, lbase: PathLike | None, ruserhost: str | None) -> Location:
    """Return the location that the constructors' arguments name."""
    name, base = os.fspath(expbase), os.fspath(rbase)
    if ruserhost:
        return remote_location(ruserhost, posixpath.join(base, name))
    location = parse_location(name if base == "./" else posixpath.join(base, name))
    if location.kind == "local" and lbase is not None and not os.path.exists(location.path):
        fallback = parse_location(os.path.join(lbase, name))
        return fallback if os.path.exists(fallback.path) else location
    return location


def script_settings(cache_dir: PathLike | None, files: Iterable[str] | None = None) -> Settings:
    """Return the settings of a monitor that a script creates."""
    only = None if files is None else frozenset([files] if isinstance(files, str) else files)
    return Settings(Cache(cache_dir), os.environ.get("EXPMONITOR_SSH_CONFIG"), only=only)


class ExpMonitor:
    """The run `rbase/expbase` on `ruserhost`, cached under `lbase`. `expbase` may be any location that holds one run.

    The constructor reads what is on disk, and never connects. `files` limits what is fetched. An `ExpSetMonitor`
    also yields one of these for each of its runs, which then share its connections and are updated together.
    """

    def __init__(
        self,
        expbase: PathLike,
        rbase: PathLike = "./",
        lbase: PathLike | None = None,
        ruserhost: str | None = None,
        files: Iterable[str] | None = None,
    ) -> None:
        location = location_from_parts(expbase, rbase, lbase, ruserhost)
        hosts = HostGroup(script_settings(lbase, files), resolves_locations=True)
        hosts.add([location])
        hosts.read_disk()
        self._attach(hosts, location)

    @classmethod
    def of(cls, hosts: HostGroup, subject: RunStatus | Location) -> Self:
        """Return a set's monitor for a run that it lists, or for whichever one run a location comes to hold."""
        self = cls.__new__(cls)
        self._attach(hosts, subject)
        return self

    def _attach(self, hosts: HostGroup, subject: RunStatus | Location) -> None:
        self._hosts, self._location = hosts, subject if isinstance(subject, Location) else None
        if isinstance(subject, Location):
            subject = RunStatus(Run(RunId(subject), subject.path, "", State.WAITING), subject.machine)
        self._status, self._status_from = subject, tuple[RunStatus, ...]()
        self._is_watched = False  # The watching was started through this monitor rather than its set.
        self._maps: dict[str, tuple[Volume, Array]] = {}  # the last good version of each map that was asked for
        self._update_status()
        self._reported_versions = self._status.versions

    def _update_status(self) -> None:
        statuses = self._hosts.statuses
        if self._location is None:
            found = list(filter(None, [self._hosts.status_of(self._status.run.location)]))
        elif len(found := self._driver.runs_at(self._location)) > 1:
            some = ", ".join(sorted(each.run.location for each in found)[:3])
            raise MonitorError(
                f"{self._location} holds {len(found)} runs ({some}…). Name one of them, or use expmonitor.open()."
            )
        self._status, self._status_from = found[0] if found else self._status, statuses

    @property
    def status(self) -> RunStatus:
        """The run, with its host and how fresh it is. A run that is no longer listed stays as it was last seen."""
        if self._status_from is not self._hosts.statuses:
            self._update_status()
        return self._status

    @property
    def run(self) -> Run:
        """An immutable snapshot of the run, as it was last read."""
        return self.status.run

    def __repr__(self) -> str:
        return repr(self.run).replace("<Run", "<ExpMonitor", 1)

    def _repr_html_(self) -> str:
        return run_html(self.run)

    def fetch_update(self, force: bool = False) -> bool:
        """Download what has changed, or with `force` everything. Return whether this run has changed."""
        if failures := self._hosts.update(force):
            raise failures[0]
        return self.take_change() or force

    def take_change(self) -> bool:
        """Return whether the run's files have changed since this was last called. Any update of its set counts."""
        before, self._reported_versions = self._reported_versions, self.status.versions
        return self._reported_versions not in (before, {})

    def load_data_files(self) -> None:
        """Read again what is on this disk, with no connection."""
        self._hosts.reload_cache()
        self._hosts.read_disk()

    def watch(self, callback: Callable[[Self], object], interval: float | None = None) -> Self:
        """Poll in the background until `close`, and call `callback(self)` on another thread when the run changes."""
        self._hosts.call_on_change(lambda: self.run, partial(callback, self), interval)
        self._is_watched = True
        return self

    def close(self) -> None:
        """Stop watching, and end the connection, unless the run's set is being watched. A later update reconnects."""
        if self._is_watched or not self._hosts.is_watching:
            self._is_watched = False
            self._hosts.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    # Files that no poll fetches by itself, and earlier attempts. While the run is watched, none of these waits.

    @property
    def _driver(self) -> HostDriver:
        return self._hosts.drivers[self._status.host]

    @property
    def _source(self) -> RunId:
        return self.status.source or self.run.id

    def request_file(self, name: str | None) -> None:
        """Have the next update download one of the run's files in full, or with None all of them."""
        for source in {self._source, *(part.source for part in self._driver.loader.parts_of(self.run) if part.source)}:
            self._hosts.request_file(source, name)

    def request_preview(self, file: str, request: PreviewRequest) -> None:
        """Read parts of a remote map by byte range. They arrive as the `preview` of its volume.

        The request replaces the last one for any version of that volume, such as another iteration.
        """
        volume = next((each.name for each in self.run.volumes if each.file == file), file)
        self._driver.request_preview(self._source, volume, file, request)

    def request_image(self, read: ImageRead) -> None:
        """Read an image on the run's host by byte range, until it is complete or the read is cancelled."""
        self._driver.request_image(read)

    def missing_files(self) -> Future[dict[str, int]]:
        """Return how many bytes of each file the cache lacks."""
        return self._driver.call(partial(self._driver.host.missing_files, self._source))

    def files_on_demand(self) -> Future[set[str]]:
        """Return the names of the files that are downloaded only on request."""
        host, run = self._driver.host, self._source
        return self._driver.call(lambda: source.files_on_demand() if (source := host.source(run)) else set())

    def attempts(self) -> Future[list[Attempt]]:
        """Return the earlier attempts that the cache has kept of the run."""
        return self._driver.call(partial(self._driver.host.attempts, self._source))

    def open_attempt(self, number: int) -> Future[None]:
        """List an earlier attempt beside the run."""
        return self._driver.call(partial(self._driver.host.open_attempt, self._source, number))

    # Statistics and maps

    @property
    def stat(self) -> dict[str, Any] | None:
        """The reconstruction's `stat` dictionary, exactly as it was saved."""
        return self.status.documents.get("stat")

    @property
    def diag(self) -> dict[str, Any] | None:
        """The reconstruction's `diag` dictionary as it was saved, but without the secrets in its `params`."""
        return self.status.documents.get("diag")

    @property
    def M(self) -> Array | None:
        """The map, indexed [x, y, z]."""
        return self._map(next((volume.name for volume in self.run.volumes if not volume.difference), ""))

    @property
    def dM(self) -> Array | None:
        """The previous map minus the present one."""
        return self._map("dmodel")

    def _map(self, name: str) -> Array | None:
        volume, last = self.run.volume(name), self._maps.get(name)
        if volume and volume.version and (last is None or last[0] != volume):
            try:
                last = self._maps[name] = volume, volume.load().data
            except MonitorError:
                if last is None:  # Otherwise the job is rewriting it, and the last good version is returned.
                    raise
        return last[1] if last else None

    def get_name(self) -> str:
        """Return the name in the run's parameters, or else the name of its folder."""
        return str(self.run.params.get("name") or self.run.name)

    def _column(self, name: str, dset: str | None = None) -> tuple[Series, Array]:
        prefixes = (f"{dset}_", f"{dset}/", *_SUBSET_PREFIXES.get(dset, ())) if dset else ("",)
        for key in (prefix + name for prefix in prefixes):
            if key in self.run.series:
                return self.run.series[key], self.run.series[key].values
            if key in self.run.metrics:
                return self.run.metrics[key]
        known = ", ".join(list(self.run.series)[:30]) or "none yet; call fetch_update()"
        raise NoSuchName(f"{self.run.location} has no metric {prefixes[0] + name!r}. It has: {known}.")

    def _x(self, series: Series, xval: str) -> Array:
        run, prefix = self.run, next((p for p in ("train_", "test_") if series.name.startswith(p)), "")
        name = {"iteration": "step", "cepoch": "epoch", "num_data_evals": "samples"}.get(xval, xval)
        # The reconstruction's `epoch` is a column of whole epochs, one for each set.
        own = run.series.get(prefix + xval) if xval == "epoch" or name not in AXES else None
        if own is not None and len(own) >= len(series):
            return np.array(own.values[: len(series)])
        if (x := axis(run, series, name)) is None:
            raise NoSuchName(f"{run.location} has no {xval!r} for {series.name}. Use 'iteration' as x.")
        return np.array(x)

    def get_statistic(
        self, yval: str, xval: str = "iteration", dset: str | None = None, smooth_window: int = 1
    ) -> tuple[Array, Array]:
        """Return x and y of the metric `yval`, or of `dset_yval`."""
        if yval == THROUGHPUT and not dset and yval not in self.run.series:
            return self.get_throughput(xval, smooth_window)
        series, values = self._column(yval, dset)
        return self._x(series, xval), moving_average(values, smooth_window)

    def get_xval(self, xval: str = "iteration", dset: str | None = "train") -> Array:
        """Return the values of an axis. "time" is in hours since the run began."""
        series = self.run.series
        own = [each for name, each in series.items() if not dset or name.startswith((f"{dset}_", f"{dset}/"))]
        counter = series.get(f"{dset}_iteration" if dset else "iteration")
        own = [counter] if counter is not None else own or (list(series.values()) if dset == "train" else [])
        return self._x(max(own, key=len) if own else self._column("iteration", dset)[0], xval)

    def get_throughput(self, xval: str = "iteration", smooth_window: int = 1) -> tuple[Array, Array]:
        """Return x from the second point on, and the images per second within each smoothing window."""
        rate, clock = throughput(self.run, whole_number(smooth_window, "smooth_window")), self.run.clock
        if clock is None:
            raise NoSuchName(f"{self.run.location} has no time stamps yet, so it has no throughput.")
        return self._x(clock, xval)[1:], np.empty(0) if rate is None else np.array(rate.values)

    def supports_like_timing(self) -> bool:
        """Return whether the run has logged the time of each phase of its likelihood."""
        return any(_TIMING in name for name in self.run.series)

    def _together(self, names: list[str], xval: str, dset: str) -> list[Array]:
        """Return x and then each column, all cut to one length."""
        columns = [self._column(name, dset)[0] for name in names]
        shortest = min(columns, key=len)
        return [self._x(shortest, xval), *(np.array(each.values[: len(shortest)]) for each in columns)]

    def get_like_timing(self, xval: str = "iteration", dset: str = "train") -> tuple[Array, dict[str, Array]]:
        """Return x, and the seconds that each phase of the likelihood took."""
        prefix = f"{dset}_{_TIMING}"
        phases = [name.removeprefix(prefix) for name in self.run.series if name.startswith(prefix)] or ["total"]
        x, *seconds = self._together([_TIMING + phase for phase in phases], xval, dset)
        return x, dict(zip(phases, seconds, strict=True))

    def get_isperf(self, xval: str = "iteration", dset: str = "train") -> tuple[Array, ...]:
        """Return x, and the importance-sampling speed-ups for direction, in-plane angle, shift and in total."""
        return tuple(self._together([f"is_speedup_{part}" for part in ("R", "I", "S", "Total")], xval, dset))

    def get_likestats(self, xval: str = "iteration", dset: str = "train") -> tuple[Array, ...]:
        """Return x, and the (n, 101) percentiles of the likelihood over all images seen and over the minibatch."""
        return tuple(self._together(["full_like_quantiles", "mini_like_quantiles"], xval, dset))

    def get_dataset_size(self) -> int:
        """Return the number of training images."""
        return int(self._column("num_data", None if "num_data" in self.run.series else "train")[1][-1])
