"""A start of the window's loaders, and all that a run holds in a form that can be compared."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import partial
from types import MethodType

import numpy as np

from expmonitor.model.data import Table
from expmonitor.runs.host_loader import HostLoader
from expmonitor.runs.saved.reads import SavedReads
from support import eventually


def whole(value):
    """Bit for bit, and with every type."""
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype.str, value.shape, value.tobytes()
    if isinstance(value, partial):
        return whole(value.func), whole(value.args), whole(value.keywords)
    if isinstance(value, MethodType):
        return value.__func__, whole(value.__self__)
    if isinstance(value, Table):
        return value.summary, value.names, whole(value.records())
    if dataclasses.is_dataclass(value):
        return type(value), {field.name: whole(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return type(value), [(whole(key), whole(each)) for key, each in value.items()]
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return type(value), list(map(whole, value))
    return type(value), repr(value) if isinstance(value, float) else value


class Start:
    """The loaders of one window, on a session's host."""

    def __init__(self, session, pattern=None):
        self.session, self.host = session, session.host
        self.saved = SavedReads(self.host.settings.cache)
        self.loader = HostLoader(saved=self.saved)
        self.loader.pattern = pattern

    def runs(self, fetch=True):
        """Once all has been saved. `expected` is then what parsing everything gives."""
        assert not (fetch and self.session.update())
        snapshot, afresh = self.host.snapshot(), HostLoader()
        afresh.pattern = self.loader.pattern
        list(self.loader.load(snapshot))
        list(afresh.load(snapshot))
        eventually(lambda: self.saved.idle)
        self.expected = [status.run for status in afresh.statuses()]
        return [status.run for status in self.loader.statuses()]

    def checked_runs(self, fetch=True):
        runs = self.runs(fetch)
        # A pace is measured across polls, so the new loader that gave `expected` cannot have one.
        parsed = [dataclasses.replace(run, watched_pace=None) for run in runs]
        assert runs and whole(parsed) == whole(self.expected)
        return runs

    @property
    def was_quick(self):
        """Whether no reader has been needed."""
        loaders = self.loader.loaders.values()
        return all(each.is_recalled and not each.printed._has_parsed for each in loaders)

    def stop(self):
        self.saved.stop()
