"""Recognise from file and folder names where loggers put one job's files."""

import posixpath
import re
from collections.abc import Collection, Iterable

from expmonitor.model.runtime import lazy_regex
from expmonitor.readers.decoders.tables.series_builder import SUBSETS

TRAINER_STATE = lazy_regex(r"(?:checkpoint-(\d+)/)?trainer_state\.json")
TABLE = lazy_regex(r".+\.(csv|tsv|jsonl|ndjson|json|log|txt)|(.+/)?log", re.IGNORECASE)
STANDARD = lazy_regex(rf"(?i)(metrics|progress|results?|log|history|scalars|{'|'.join(SUBSETS)})\.\w+")
# These names also make the folder the run: Chainer's log, and Stable-Baselines3's monitors.
CUSTOMARY = lazy_regex(r"log|(\d+\.)?monitor\.csv")
SUMMARY = "summary.csv"  # timm's log where a config lies beside it; elsewhere as likely a sweep's results

JOB_MARK = ".hydra"  # a folder that has it was made for one job
HYDRAS_SETTINGS = f"{JOB_MARK}/hydra.yaml"
PRIVATE_FOLDER = "vis_data"  # mmengine's, which is never a run's top
LOGGER_FOLDER = lazy_regex(
    rf"(?i)(tb|tf|tensorboard)([_-]?(logs?|events|dir))?|logs?|log_?dir|events|summar(y|ies)|csv|runs|{PRIVATE_FOLDER}"
)
ONLY_VERSION = "version_0"  # Lightning's level below a logger's folder
TRACKER_FOLDERS = ("wandb", "mlruns")
# Hugging Face makes one at each start. So does a bare SummaryWriter, whose folders are runs of their own.
SESSION_FOLDER = lazy_regex(r"runs/[^\W\d]+\.?\d\d_\d\d-\d\d-\d\d_[^/]*")

_LOGGER_PREFIX = lazy_regex(rf"(?i)(?:{SESSION_FOLDER.pattern}|(?:{LOGGER_FOLDER.pattern[4:]})(?:/{ONLY_VERSION})?)/")
# The time and the host, which most writers follow with a process id and a counter.
_EVENTS_NAME = lazy_regex(r"tfevents\.(\d{9,12})\.((?:\d+\.){3}\d+|[^/]+?)(?:\.\d+\.\d+[^/]*|\.v2)?$")
_DUPLICATES = {"scalars.json": lazy_regex(r"\d{8}_\d{6}\.json")}  # mmengine writes each row to both


def is_events(name: str) -> bool:
    """Return whether the path is that of a TensorBoard event file."""
    return "tfevents" in name and "tfevents" in posixpath.basename(name) and not name.endswith(".profile-empty")


def events_host(names: Iterable[str]) -> str:
    """Return the host in the name of the newest event file, or an empty string."""
    named = [(int(found[1]), found[2]) for found in map(_EVENTS_NAME.search, names) if found]
    return max(named)[1] if named else ""


def logger_folder(name: str) -> str:
    """Return the logger's folder at the start of a path, such as "tb/", or an empty string."""
    return found[0] if (found := _LOGGER_PREFIX.match(name)) else ""


def is_hydras_log(name: str, names: Collection[str]) -> bool:
    """Return whether the file is the console log that Hydra writes. `names` are the run's files."""
    is_at_the_top = name.endswith(".log") and "/" not in name and not STANDARD.fullmatch(name)
    return is_at_the_top and HYDRAS_SETTINGS in names


def is_duplicate(name: str, names: Collection[str]) -> bool:
    """Return whether the file only duplicates another of `names`."""
    folder, base = posixpath.split(name)
    return any(twin.fullmatch(base) and posixpath.join(folder, main) in names for main, twin in _DUPLICATES.items())


def table_prefix(name: str, is_alone: bool) -> str:
    """Return the prefix that distinguishes a table's metrics from those in the run's other tables."""
    stem = posixpath.splitext(posixpath.basename(name))[0].lower()
    if environment := re.fullmatch(r"([1-9]\d*)\.monitor", stem):
        return "" if is_alone else f"env{environment[1]}/"
    return f"{stem}/" if stem in SUBSETS and not is_alone else ""


def parts_among(names: Iterable[str]) -> list[str]:
    """Return the subfolders and files of a run that could be mistaken for separate runs."""
    parts = set()
    for name in names:
        folder, base = posixpath.split(name)
        if base == "trainer_state.json":
            continue
        if is_events(name) or STANDARD.fullmatch(base):
            parts.add(folder)
        elif TABLE.fullmatch(base):
            parts.add(name)
    return sorted(parts - {""})
