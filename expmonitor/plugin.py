"""The interface for packages that add a format.

A plug-in registers a subclass of `Format` under the entry point `expmonitor.readers`; see docs/plugins.md. File names
are relative to the run's folder, with `/` between their parts.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol, TypeVar

__all__ = ["Curve", "Fetch", "Files", "Format", "Latent", "Map", "Result"]


class Fetch(Enum):
    """How a file is downloaded from a remote host."""

    WHOLE = auto()  # the whole file, whenever it changes
    APPENDED = auto()  # only the new bytes
    LOG = auto()  # as APPENDED, and the file is shown as the job's output
    ON_DEMAND = auto()  # only once the user looks at it: for the files of a `Map` or a `Latent`


@dataclass(frozen=True)
class Curve:
    """The logged points of one metric. Where the steps go back, the later points replace the earlier ones."""

    steps: Sequence[float]
    values: Sequence[float]
    times: Sequence[float] | None = field(default=None, kw_only=True)  # seconds, since 1970 or since the run began
    # The index of the first point after each restart. Earlier points at that step or beyond are replaced.
    restarts: Sequence[int] = field(default=(), kw_only=True)


@dataclass(frozen=True)
class Map:
    """A density map in an MRC file. Maps with the same name are versions of one map."""

    name: str
    step: float
    file: str


@dataclass(frozen=True, kw_only=True)
class Latent:
    """The latent space at one step. Each file begins with a pickled numpy array that has a row for each particle."""

    step: float
    vectors: str | None = None  # (particles, dimensions)
    umap: str | None = None  # (particles, 2)
    labels: str | None = None  # (particles,): each one's cluster, counted from 0
    maps: Sequence[Map | None] = ()  # of the clusters, by label
    subset: str = ""  # if the rows are a subset of the particles, the path on the run's host of their pickled indices


@dataclass(frozen=True, kw_only=True)
class Result:
    """The current contents of a run, as returned by `Format.read`."""

    curves: Mapping[str, Curve] = field(default_factory=dict)
    overview: Sequence[str] = ()  # the curves to show first; if none, they are guessed from their names
    params: Mapping[str, Any] = field(default_factory=dict)  # may be nested
    command: str = ""  # the command line that started the run
    host: str = ""  # the machine that it ran on
    commit: str = ""  # the git commit of its code
    ending: Literal["finished", "failed", "aborted"] | None = None  # None leaves it to the scheduler, logs and age
    evidence: str = ""  # a sentence on how the ending is known
    step_name: str = "step"
    last_step: float | None = None  # where the job means to stop
    pace_from: float | None = None  # for a job with phases, the first step of the phase with a steady pace
    doing: str = ""  # progress within the current step, as text
    maps: Sequence[Map] = ()  # the main one first
    latents: Sequence[Latent] = ()


class _LineConsumer(Protocol):
    def line(self, text: str, /) -> None: ...


_P = TypeVar("_P", bound=_LineConsumer)


class Files(Protocol):
    """The files of one run, valid during one call of `Format.read`. Any of them may be missing."""

    @property
    def names(self) -> Collection[str]:
        """The names of the files that match `Format.files`, whether or not they have been downloaded."""

    def modified(self, name: str) -> float:
        """Return when one of `names` was last written, in seconds since 1970 on its host's clock, fetched or not."""

    def document(self, name: str) -> Any:
        """Return a .json, .yaml, .yml or .pkl file as plain data, which the caller must not modify.

        No code in the file is run. A missing file gives None. A damaged file is reported and gives its last good
        contents.
        """

    def follow(self, name: str, parser: Callable[[], _P]) -> _P:
        """Return a `parser()` whose `line` method has received each complete line once, without the line ending.

        The parser is kept between reads and created again if the file is replaced. Each file has one parser.
        """

    def path(self, name: str) -> Path | None:
        """Return the local path of a file, or None if it has not been downloaded."""


class Format:
    """A kind of folder that holds one run. One instance serves all runs on several threads, so keep no state."""

    name: ClassVar[str]  # stored in caches, so it must never change
    files: ClassVar[Mapping[str, Fetch]]  # by shell pattern, in which * matches / too; the first match counts
    subfolders: ClassVar[Sequence[str]] = ()  # patterns for the subfolders whose contents belong to the run
    heads: ClassVar[Sequence[str]] = ()  # the names of files whose first bytes `recognises` needs

    def recognises(self, names: Collection[str], heads: Mapping[str, bytes]) -> bool:
        """Return whether a folder that directly contains these files is a run. This is called for every folder."""
        raise NotImplementedError

    def read(self, files: Files) -> Result:
        """Return the run's contents. This is called whenever one of its files has changed."""
        raise NotImplementedError
