"""Matches a job to its run. The strongest evidence decides, and if that fits several runs, none is chosen."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from expmonitor.model.location import RunId, path_and_parents
from expmonitor.model.run import Run
from expmonitor.model.runtime import lazy_regex
from expmonitor.model.states import Job, Phase
from expmonitor.model.system import is_absolute
from expmonitor.readers.companions.job_logs import SHUTDOWN_SECONDS, paths_in
from expmonitor.readers.logs.clues import Printed
from expmonitor.readers.logs.curves import may_print
from expmonitor.runs.log_contents import ContentIndex, Contents, contents_of, may_be_one_training

_EARLY = 30.0  # seconds by which a file server's clock may be behind the scheduler's
_LATE = 6 * 3600.0  # seconds for which a job may have written only to its log
_START_UP = 600.0  # seconds that a job may take to log its first point
_TOGETHER = 120.0  # seconds between a job's last writes to its run and to its log
_HOLDS_LOGS = lazy_regex(r"(?i)(\w+[-_]|slurm|job|sbatch)?(logs?|outs?|outputs?)|\.?submitit|slurm|jobs")
_MAX_PARTS = 20  # More runs than this in a folder are not one training.
_BY_VALUES = "Its log prints the values that the run logged."
BY_SETTINGS = "Its log prints settings that match only this run."
BY_START = "The run is the only one that began with it."
BY_FOLDER = "Its log is near no other run, and does not contradict this one."
_MIN_ID_DIGITS = 5  # A shorter number in a name is as likely a count.
_NUMBER = lazy_regex(r"(?<![0-9])(?<![0-9]\.)(?=([1-9][0-9]*)(?:[_-]([0-9]+))?(?![0-9]|\.[0-9]))")
_TIME_OF_DAY = lazy_regex(r"(?<![0-9])[0-2][0-9](?:[-_][0-5][0-9]){2}(?![0-9])")
_JOB_WORD = lazy_regex(r"(?i)(version_|job[_-]|jobid[_=-]?|slurm[_-]?)$")
_COUNT_WORD = lazy_regex(
    r"(?i)(?<![a-z])(seed|fold|epoch|step|iter|it|lr|bs|batch|size|trial|rank|layer|split|class|checkpoint|ckpt|dim"
    r"|depth|width|rep|part|partition|stage|[a-z])s?[_=-]?$"
)


@dataclass(frozen=True)
class RunPlace:
    """The path of a source's runs, with the other facts that jobs are matched against."""

    source: RunId
    path: str  # with links resolved
    given_path: str  # as the user named it, if that is absolute
    is_file: bool
    written: float | None  # its newest write, on its host's clock
    job: str = ""  # the id that its own files record
    run: Run | None = field(default=None, compare=False)  # None unless the source has exactly one

    @property
    def contents(self) -> Contents:
        return contents_of(self.run or Run(self.source, "", ""))


class LogClues(NamedTuple):
    """The evidence about a job that comes from its logs."""

    folder: str = ""  # the folder that holds the logs
    owner: RunId | None = None  # the run whose own files include the logs
    written: float | None = None
    mentions: tuple[str, ...] = ()
    printed: Callable[[], Printed] = Printed  # reads the logs, so it is called only if needed


class JobMatch(NamedTuple):
    """The sources matched to a job, with the evidence for them or the reason why there are none."""

    sources: tuple[RunId, ...]
    evidence: str
    is_manual: bool = False


def _resolved(base: str, path: str) -> str:
    """Return the whole path that a log means by a path, if its job ran in `base`."""
    return posixpath.normpath(path if is_absolute(path) else posixpath.join(base, path))


def is_within(path: str, folder: str) -> bool:
    """Return whether a path is the folder itself or lies below it."""
    return bool(folder) and (path == folder or path.startswith(folder.rstrip("/") + "/"))


class _IdInName(NamedTuple):
    place: RunPlace
    folder: str  # the one whose name has the number: the run's, or the one above
    is_labelled: bool  # the name marks the number as a job id, as in job_123


class RunIndex:
    """The runs of one host, indexed by path, parent folder and job id."""

    def __init__(self, places: Iterable[RunPlace]) -> None:
        self._at: dict[str, RunPlace] = {}
        self._within: dict[str, list[RunPlace]] = defaultdict(list)
        self._by_number: dict[str, list[_IdInName]] = defaultdict(list)
        self._by_job: dict[str, list[RunPlace]] = defaultdict(list)
        self._places = list(places)
        for place in self._places:
            if place.job:
                self._by_job[place.job].append(place)
            for path in {place.path, place.given_path} - {""}:
                self._at[path] = place
            for folder in {*path_and_parents(place.path), *path_and_parents(place.given_path)}:
                self._within[folder].append(place)
            for folder in (place.path, posixpath.dirname(place.path)):
                for number, is_labelled in _ids_in(posixpath.basename(folder)):
                    self._by_number[number].append(_IdInName(place, folder, is_labelled))

    def within(self, folder: str) -> list[RunPlace]:
        """Return the runs in or below a folder."""
        return self._within.get(folder, [])

    def around(self, folder: str) -> list[RunPlace]:
        """Return the runs that a log in this folder may belong to: those below it, beside its log folder, or above."""
        homes = [folder]
        while _HOLDS_LOGS.fullmatch(name := posixpath.basename(homes[-1])) or (
            len(homes) == 1
            and re.fullmatch(r"[0-9_]+", name)
            and (name in self._by_job or re.search(r"(?i)(log|submitit)[^/]*/[^/]+$", folder))
        ):
            homes.append(posixpath.dirname(homes[-1]))
        above = (self._at[each] for each in path_and_parents(folder) if each in self._at)
        return next(filter(None, map(self.within, homes)), []) or list(above)[:1]

    @cached_property
    def _contents(self) -> ContentIndex:
        return ContentIndex([place.contents for place in self._places])

    def match(self, job: Job, clues: LogClues) -> JobMatch:
        """Return the runs that record the job's id, and any other that the remaining evidence points to."""
        match = self._inferred(job, clues)
        is_distinctive = bool(job.state) or len(job.array or job.id) >= _MIN_ID_DIGITS
        stated = [
            place.source
            for place in self._by_job.get(job.id, ())
            if _may_have_written(job, clues, place)
            and (
                is_distinctive or any(is_within(place.path, each) for each in (clues.folder, _above_logs(clues.folder)))
            )
        ]
        if not stated:
            return match
        others = [source for source in match.sources if source not in stated]
        return JobMatch((*stated, *others), "The run records its id." + (f" {match.evidence}" if others else ""))

    def _inferred(self, job: Job, clues: LogClues) -> JobMatch:
        if clues.owner:
            return JobMatch((clues.owner,), "Its log is in the run's folder.")
        if job.phase == Phase.PENDING and (place := self._run_for_pending_log(job)):
            return JobMatch((place.source,), "Its log will be in the run's folder.")
        named = [each for each in self._named_for(job, clues) if _may_have_written(job, clues, each.place)]
        if len({each.folder for each in named}) == 1:
            return JobMatch(tuple(each.place.source for each in named), "Its id is in the run's name.")
        return self._by_clues(job, clues, len(named))

    def _by_clues(self, job: Job, clues: LogClues, several: int) -> JobMatch:
        """Match by the strongest clue. `several` is the number of runs between which stronger evidence is tied."""
        submitted = [job.work_dir] if job.work_dir else [clues.folder, posixpath.dirname(clues.folder)]
        for found, evidence in self._candidates(job, clues, submitted):
            places = [place for place in found if _may_have_written(job, clues, place)]
            if several and evidence not in (_BY_VALUES, BY_SETTINGS):  # Only the contents can break a tie.
                continue
            if len(places) == 1 or (
                places and may_be_one_training([each.contents for each in places], evidence != _BY_VALUES)
            ):
                return JobMatch(tuple(place.source for place in places), evidence)
            several = several or len(places)
            if places and evidence == _BY_VALUES:
                break
        if several:
            return JobMatch((), f"The evidence fits {several} runs, so none is chosen.")
        return JobMatch((), "Nothing shows which run is its own.")

    def _candidates(self, job: Job, clues: LogClues, bases: list[str]) -> Iterator[tuple[list[RunPlace], str]]:
        """Yield the runs that each kind of evidence points to, from the strongest kind to the weakest."""

        def unless_different(places: Iterable[RunPlace]) -> list[RunPlace]:
            return [place for place in places if place.contents.resembles(clues.printed()) is not False]

        commands = [path for command in job.commands for path in _paths_of(command)]
        yield self._runs_containing(commands, bases), "Its command names the run's folder."
        mentioned = self._runs_containing(clues.mentions, bases)
        yield mentioned if job.id else unless_different(mentioned), "Its log names the run's folder."
        if not self._places:
            return
        if (printed := clues.printed()).points:
            yield self._with_printed_values(printed, clues.written), _BY_VALUES
        if printed.settings:
            yield unless_different(self._places[index] for index in self._contents.with_settings(printed)), BY_SETTINGS
        yield unless_different(self._runs_below([*commands, *clues.mentions], bases)), "It names a folder of the run."
        if job.id:
            yield self._alone_in(job.work_dir, False), "It was submitted from the run's folder."
            beside = unless_different(self._alone_in(clues.folder, True))
            yield beside, "Its log lies beside the run, and no other run does."
        around = self.around(clues.folder)[:_MAX_PARTS] if printed.has_curves or not job.id else []
        if all(_shares_folder(clues, place, bool(job.id)) for place in around):
            yield around, BY_FOLDER
        if job.started:
            yield unless_different(place for place in self.within(job.work_dir) if _began_with(job, place)), BY_START

    def _with_printed_values(self, printed: Printed, written: float | None) -> list[RunPlace]:
        """Return the runs whose values a log prints. Retries with a fixed seed are told apart by their last writes."""
        equal = [self._places[index] for index in self._contents.with_values(printed)]
        if written is None or may_be_one_training([each.contents for each in equal], needs_settings=False):
            return equal
        return [each for each in equal if abs((each.written or 0) - written) < _TOGETHER] or equal

    def _runs_below(self, paths: Iterable[str], bases: list[str]) -> list[RunPlace]:
        """Return the runs in the smallest of these folders that holds any, unless it holds a base folder too."""
        folders = {_resolved(base, path) for path in paths for base in bases}
        found = [self.within(each) for each in folders if not any(is_within(base, each) for base in bases)]
        fewest = min(filter(None, map(len, found)), default=0)
        return list({place: None for places in found if len(places) == fewest for place in places[:_MAX_PARTS]})

    def _run_for_pending_log(self, job: Job) -> RunPlace | None:
        """Return the run that will hold a pending job's log, unless that is just the submission folder."""
        folder = posixpath.dirname(posixpath.normpath(job.output))
        return self._at.get(folder) if job.output and folder != job.work_dir else None

    def _named_for(self, job: Job, clues: LogClues) -> list[_IdInName]:
        found = []
        near = [job.work_dir] if job.work_dir else [clues.folder, _above_logs(clues.folder)]
        for named in self._by_number.get(job.id) or self._named_by_raw_id(job):
            is_near = any(is_within(path, each) for each in near for path in (named.place.path, named.place.given_path))
            has_begun = bool(job.started or job.restarts or clues.written)
            if len(job.array or job.raw_id) >= _MIN_ID_DIGITS or (
                has_begun and (is_near or (named.is_labelled and job.state))
            ):
                found.append(named)
        return found

    def _named_by_raw_id(self, job: Job) -> list[_IdInName]:
        found = self._by_number.get(job.raw_id, [])
        if job.raw_id != job.array:
            return found
        # One task of an array has the array's own number, which may be in the names of all the tasks' runs.
        return [named for named in found if named.is_labelled and named.place.path.endswith(job.raw_id)]

    def _runs_containing(self, paths: Iterable[str], bases: list[str]) -> list[RunPlace]:
        """Return the runs that contain these paths. A run that contains the base folder must be named exactly."""
        found: dict[RunPlace, None] = {}
        for path in paths:
            for base in bases:
                whole = _resolved(base, path)
                place = next((self._at[each] for each in path_and_parents(whole) if each in self._at), None)
                if place and (
                    whole in self._at or not any(is_within(base, each) for each in (place.path, place.given_path))
                ):
                    found[place] = None
                    break
        return list(found)

    def _alone_in(self, folder: str, may_be_file: bool) -> list[RunPlace]:
        places = self.within(folder)
        if len(places) != 1 or (places[0].is_file and not may_be_file):
            return []
        own = [
            posixpath.dirname(path) if places[0].is_file else path for path in (places[0].path, places[0].given_path)
        ]
        return places if folder in own else []


def _ids_in(name: str) -> Iterator[tuple[str, bool]]:
    """Yield the numbers in a name that may be job ids, each with whether the name labels it as one."""
    name = _TIME_OF_DAY.sub(":", name)
    for found in _NUMBER.finditer(name):
        before, after = name[: found.start()], name[found.start() + len(found[1]) :]
        is_labelled = bool(_JOB_WORD.search(before))
        stands_alone = before[-1:] in ("", "_", "-", "=") and not after[:1].isalpha()
        is_part = bool(re.search(r"[0-9][_-]$|[0-9]e-$", before))  # of a date, a task's id or 1e-4
        is_count = bool(_COUNT_WORD.search(before))
        if is_labelled or (not is_count and (len(found[1]) >= _MIN_ID_DIGITS or (stands_alone and not is_part))):
            yield found[1], is_labelled
            if found[2]:
                yield f"{found[1]}_{int(found[2])}", is_labelled


def _above_logs(folder: str) -> str:
    """Return the parent of a folder that is named like a log folder, which is probably the submission folder."""
    above, name = posixpath.split(folder)
    return above if re.search(r"(?i)log|slurm|out|job", name) else ""


def _paths_of(command: str) -> tuple[str, ...]:
    """Return the paths in a command, counting an output option's value as a path even without a slash."""
    return paths_in(re.sub(r"(?i)(-[\w-]*(?:out|dir)[\w-]*[ =]+)(\w[^\s/]*)(?!\S)", r"\1./\2", command))


def _shares_folder(clues: LogClues, place: RunPlace, is_job: bool) -> bool:
    """Return whether a log may be taken for the output of the only run near it."""
    contents, printed = place.contents, clues.printed()
    if place.run is None or (clues.written or 0) < (contents.start or 0) - _START_UP:
        return False
    if is_job:  # Unrelated jobs are submitted from the same folder.
        return bool(contents.resembles(printed))
    if not (printed.has_curves and contents.has_curves):
        return contents.has_curves or may_print(place.run)
    is_similar = contents.resembles(printed)
    return place.path in (clues.folder, _above_logs(clues.folder)) if is_similar is None else is_similar


def _began_with(job: Job, place: RunPlace) -> bool:
    """Return whether the run logged its first point just after the job began, and nothing after the job ended."""
    delay = (place.contents.start or 0) - (job.started or 0)
    return 0 <= delay <= _START_UP and not (job.ended and (place.written or 0) > job.ended + SHUTDOWN_SECONDS)


def _may_have_written(job: Job, clues: LogClues, place: RunPlace) -> bool:
    """Return whether the job can have written the run, which is false if the run stopped before the job began."""
    if place.written is None or job.restarts:
        return True
    if job.started:
        return place.written >= job.started - _EARLY
    return clues.written is None or place.written >= clues.written - _LATE
