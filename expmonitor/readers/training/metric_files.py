"""Recognise loggers that write a file for each metric, such as DVCLive and TensorBoard's CSV downloads."""

import posixpath
import re

from expmonitor.model.files import Folder
from expmonitor.model.meaning import METRIC_WORD
from expmonitor.readers.decoders.tables.column_roles import AxisColumns, name_key
from expmonitor.readers.decoders.tables.headers import find_header
from expmonitor.readers.decoders.tables.series_builder import SUBSETS
from expmonitor.readers.training.layouts import logger_folder

_SUBSET = "|".join(SUBSETS)
_DOWNLOAD = re.compile(rf"run[-_](?P<run>.*?)(?:(?:(?<=run-)|[_.])(?P<subset>{_SUBSET}))?-tag-(?P<tag>.+)\.csv")
_DVCLIVE = re.compile(r"(?:plots/metrics|(?:plots/)?scalars)/(.+)\.tsv")
_SUBSET_WORD = re.compile(rf"(?i)^({_SUBSET})[-_. ]|[-_. ]({_SUBSET})$")


def _names_column(stem: str, column: str) -> bool:
    """Return whether a file's name says only which metric its column holds, and perhaps of which subset."""
    bare, key = _SUBSET_WORD.sub("", stem), name_key(column)
    is_metric = bare.lower() == "lr" or bool(METRIC_WORD.fullmatch(bare))
    return key in (name_key(stem), name_key(bare)) or (key == "value" and is_metric)


def _holds_one_metric(name: str, head: bytes) -> bool:
    """Return whether a table has one column beside its axes, and is named after it."""
    stem, suffix = posixpath.splitext(name)
    lines = head[:300].decode(errors="replace").splitlines()[:3] if suffix in (".csv", ".tsv") else []
    if not lines or not any(_names_column(stem, cell) for cell in re.split(r"[,;\t]", lines[0])[:5]):
        return False
    names = header.names if (header := find_header(lines, alone=True)) else []
    axes = AxisColumns.of(names)
    columns = [each for each in names if each and each not in axes]
    return bool(axes.step) and len(columns) == 1 and _names_column(stem, columns[0])


def metric_files(folder: Folder) -> list[str]:
    """Return the files in and below a folder that each hold one metric of its run."""
    holders = [("", folder), *((f"{name}/", folder.folders[name]) for name in SUBSETS if name in folder.folders)]
    named = [
        path + name for path, part in holders for name, head in part.heads.items() if _holds_one_metric(name, head)
    ]
    found = named if len(named) > 1 else []
    found += [name for name in folder.files if "-tag-" in name and _DOWNLOAD.fullmatch(name)]
    for top in folder.folders.keys() & {"plots", "scalars"}:
        parts = [(top, folder.folders[top]), *folder.folders[top].below(f"{top}/")]
        found += filter(_DVCLIVE.fullmatch, (f"{path}/{name}" for path, part in parts for name in part.files))
    return sorted(found)


def run_and_metric(path: str, column: str, is_of_subset: bool) -> tuple[str, str] | None:
    """Return the run ("" for the folder's own) and the metric that the path of a one-column table names, if any."""
    path = path.removeprefix(logger_folder(path))
    if found := _DVCLIVE.fullmatch(path):
        return "", found[1]
    if is_of_subset:  # Its column is already named with the subset as a prefix.
        return None
    if found := _DOWNLOAD.fullmatch(path):
        return found["run"].strip(".").replace("#", "%23"), "/".join(filter(None, found.group("subset", "tag")))
    metric = posixpath.splitext(path)[0]
    return ("", metric) if _names_column(posixpath.basename(metric), column) else None
