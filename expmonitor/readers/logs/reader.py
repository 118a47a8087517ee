"""Recognise and read the output of a job or training script that is in no run's folder."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

from expmonitor.model.files import HEAD_BYTES, LOG_POLICY, Entry, FetchPolicy, Folder
from expmonitor.model.meaning import METRIC_WORD
from expmonitor.model.run import Run
from expmonitor.model.runtime import lazy_regex
from expmonitor.readers.base import Reader, Reading
from expmonitor.readers.companions.job_logs import errors_beside, is_console_log, is_job_log, output_beside
from expmonitor.readers.companions.lsf_report import has_lsf_report
from expmonitor.readers.companions.parameter_files import LogParameterFiles, is_incidental
from expmonitor.readers.decoders.tables.headers import find_header
from expmonitor.readers.logs.lines import read_bare_row
from expmonitor.readers.logs.printed import parse_bytes
from expmonitor.readers.training.claims import run_files
from expmonitor.readers.training.heads import is_binary
from expmonitor.readers.training.heads import is_log as is_table
from expmonitor.readers.training.layouts import JOB_MARK

TAIL = 128 << 10  # only the end is fetched, because a submission folder can hold thousands of logs
_POLICY = replace(LOG_POLICY, tail=TAIL)
_OUTPUT = lazy_regex(
    r"(?is).+\.(log(\.\d+)?|out|stdout)|(.*[^a-z])?(logs?|out|output|stdout|console)([^a-z].*)?\.txt"
    r"|([^.]*[_-])?(log|stdout)|log[_-][^.]*|(.*[^a-z])?(out|output|stdout|lsf|o)[._-]\d{3,}([._-]\d+)?"
)
_OTHER_TEXT = lazy_regex(r"(?is)(?!readme|notes).+\.(txt|err|stderr)")
_TRAINING_WORD = lazy_regex(rb"(?i)\bloss\b|epoch|batch.?size|learning.rate|torch|cuda")
_LEARNING_RATE = lazy_regex(r"(?i)\blr ?[:=]")  # It shows training even if the other names are unknown.
_LETTERS = lazy_regex(rb"[A-Za-z]{4}")
_COMMON_METRICS = (b"loss", b"acc", b"reward", b"ppl", b"auc", b"mse", b"psnr", b"dice", b"iou")
_FIRST_LINES_BYTES = 1024  # These often settle what a log is, far sooner than its whole head.
_MIN_POINTS = 3  # of a known metric, for a file whose name does not suggest a log
_USUAL = lazy_regex(r"(?i)train(ing)?\.(log|out)|train(ing)?_log\.txt|nohup\.out")
_MAIN_LOG = lazy_regex(r"(?i)(train(ing)?|run|main|console|out(put)?|stdout|stderr|err(or)?)(\.log|_log\.txt)|log\.txt")
_SENTENCE = lazy_regex(rb"[A-Za-z]:? [A-Za-z]")
_WORD = lazy_regex(r"(?<![\w.])[^\W\d]{2}")
_JSON = lazy_regex(rb'(\xef\xbb\xbf)?[\s\[]*+\{\s*+"')
_DIGIT = lazy_regex(rb"\d")
_DECIMAL = lazy_regex(r"\d\.\d")


def is_named_like_output(name: str) -> bool:
    """Return whether the name is typical of captured console output."""
    return bool(_OUTPUT.fullmatch(name))


def may_be_output(name: str) -> bool:
    """Return whether a file of this name is a log if its text shows training. Job logs are known by name alone."""
    return bool(_OUTPUT.fullmatch(name) or _OTHER_TEXT.fullmatch(name)) and name != "a.out" and not is_job_log(name)


def shows_training(name: str, head: bytes) -> bool:
    """Return whether a log looks like training. If settings fill its head, a typical name is enough."""
    if not is_named_like_output(name):
        return _has_curve(head)
    return _reports_metrics(head) or (len(head) >= HEAD_BYTES and bool(_USUAL.fullmatch(name)) and is_prose(head))


def may_show_training_later(name: str, head: bytes) -> bool:
    """Return whether the head may be the preamble of a log, so that later parts of the file are worth reading."""
    if len(head) != HEAD_BYTES or not may_be_output(name) or _JSON.match(head):
        return False
    if not (is_named_like_output(name) or _TRAINING_WORD.search(head)):
        return False
    return not (is_binary(head) or is_table(head) or shows_training(name, head)) and bool(_LETTERS.search(head))


@lru_cache(maxsize=1000)
def _has_curve(head: bytes) -> bool:
    """Return whether the built-in rules find several points of a known metric in the head."""
    words = head.lower()
    if _JSON.match(head) or not any(word in words for word in _COMMON_METRICS):  # far quicker than parsing
        return False
    series = parse_bytes(head).series()
    return any(len(each) >= _MIN_POINTS and METRIC_WORD.search(name) for name, each in series.items())


@lru_cache(maxsize=1000)
def _reports_metrics(head: bytes) -> bool:
    """Return whether the head has metric lines, in a built-in form or a repeated form that a pattern could read."""
    shapes = set[str]()
    for count, report in enumerate((line for line in _lines(head) if _DECIMAL.search(line) and _names_metric(line)), 1):
        shapes.add(re.sub(r"[\d\s]+", "", report))
        if count - len(shapes) >= 2:
            return is_prose(head)
    return bool(shapes) and is_prose(head) and any(map(METRIC_WORD.search, parse_bytes(head).series()))


def _names_metric(line: str) -> bool:
    return bool(
        METRIC_WORD.search(line) or _LEARNING_RATE.search(line) or ((row := read_bare_row(line)) and row.has_metric)
    )


@lru_cache(maxsize=1000)
def is_prose(head: bytes) -> bool:
    """Return whether the numbers in the head appear among words, and not in a table or in JSON."""
    if _JSON.match(head):
        return False
    starts = (head[:length] for length in (_FIRST_LINES_BYTES, len(head)))
    if any(_DIGIT.search(start) and parse_bytes(start).count for start in starts):
        return True
    lines = _lines(head)[:200]
    counted = [line for line in lines if re.search(r"\d", line)]
    is_wordy = 2 * sum(len(_WORD.findall(line)) > 1 for line in counted) > len(counted)
    return is_wordy and b"\0" not in head and find_header(lines) is None


def _lines(head: bytes) -> list[str]:
    return head.decode(errors="replace").splitlines()


def _is_output(name: str, head: bytes, named: bool) -> bool:
    if has_lsf_report(head):
        return True
    if named:
        return (may_be_output(name) or name.lower().endswith(".txt")) and is_prose(head)
    return may_be_output(name) and not is_table(head[:HEAD_BYTES]) and shows_training(name, head)


def _is_main_log(folder: Folder, name: str) -> bool:
    """Return whether the file is the main log of the run in this folder. It may show a crash but no metrics."""
    head = folder.heads.get(name, b"")[:HEAD_BYTES]
    if not (_MAIN_LOG.fullmatch(name) and _SENTENCE.search(head)) or _JSON.match(head):
        return False
    return not (is_binary(head) or is_table(head)) and name not in (run_files(folder) or [name])


def _is_hydras_log_above_a_run(folder: Folder, name: str) -> bool:
    """Return whether the file is Hydra's console log, in an output folder whose logger writes in a subfolder."""
    if (
        JOB_MARK not in folder.folders
        or not name.endswith(".log")
        or is_table(folder.heads.get(name, b"")[:HEAD_BYTES])
    ):
        return False
    return any(run_files(part) for _, part in folder.below())


class LogReader(Reader):
    """The reader of a run that has only logs. The runs around it decide whether it is listed and gets curves."""

    format = "log"
    only_logs = True
    companions = (LogParameterFiles(),)

    @classmethod
    def wants_head(cls, name: str, folder: Folder) -> bool:
        return may_be_output(name)

    @classmethod
    def claim_file(cls, folder: Folder, name: str, named: bool) -> list[str] | None:
        head = folder.heads.get(name, b"")
        is_known = is_job_log(name) or (named and is_console_log(name))
        is_known = is_known or _is_hydras_log_above_a_run(folder, name)
        if not (is_known or _is_output(name, head, named) or _is_main_log(folder, name)):
            return None
        if named and is_table(head[:HEAD_BYTES]):
            return None
        if not named and output_beside(name) != name and output_beside(name) in folder.files:
            return None
        return [each for each in dict.fromkeys([name, errors_beside(name)]) if each in folder.files]

    @classmethod
    def fetch_policies(cls, entries: Mapping[str, Entry], file: str | None) -> dict[str, FetchPolicy]:
        return dict.fromkeys(entries, _POLICY)

    def read_runs(self, reading: Reading) -> list[Run]:
        name = "/".join(self.id.place.path.split("/")[-2:])  # a log's own name says little
        return [self.run(name=name, params=reading.params, incidental=frozenset(filter(is_incidental, reading.params)))]


class OutsideLogReader(LogReader):
    """The reader of a log outside every location. It is never searched, so its copy is not taken for a run."""

    format = "job log"
