"""The reader of the output folders of cryoDRGN's training commands."""

import math
import re
from collections.abc import Collection, Mapping
from typing import Any

from expmonitor.plugin import Fetch, Files, Format, Result
from expmonitor.readers.cryodrgn.log import COMMAND, TrainingLog
from expmonitor.readers.cryodrgn.outputs import VECTORS, Numbering, latents_in, maps_in, without_stale_files

_LOG = "run.log"
# A traceback goes only to the console, whose output users save under names such as these.
_CONSOLE_LOGS = ("*.out", "*.err", "*.log", "console*.txt", "std???*.txt", "out*.txt", "err*.txt", "*log.txt")
_CONFIGS = ("config.yaml", "config.pkl")
_NO_SETTINGS = ("cmd", "time")


def _counts_from_zero(log: TrainingLog, config: Mapping[str, Any]) -> bool:
    if version := re.match(r"(\d{1,9})\.(\d{1,9})", log.version or str(config.get("version"))):
        return (int(version[1]), int(version[2])) < (3, 5)
    # These commands came with version 4. The others have stated their version since before 3.5.
    return not (log.command == "abinit" or log.command.endswith("_old"))


def _params(log: TrainingLog, config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options of the last start, with what the config file adds to them."""

    def not_in_log(values: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in values.items() if key not in log.options or log.options[key] is None}

    params = dict(log.options)
    for key, value in not_in_log(config).items():
        if isinstance(value, dict):
            params |= {f"{key}/{name}": item for name, item in not_in_log(value).items() if item is not None}
        elif key not in _NO_SETTINGS:
            params[key] = value
    stated = {"command": log.command, "version": log.version}
    return params | {key: value for key, value in stated.items() if value}


def _subset(params: Mapping[str, Any]) -> str:
    """Return the file that --ind names, or "". A number keeps the first particles, whose indices stay the same."""
    given = params.get("ind")
    given = params.get("dataset_args/ind") if given is None else given
    return "" if given is None or str(given).isdecimal() else str(given)


def _current_files(files: Files, log: TrainingLog, numbering: Numbering) -> set[str]:
    """Return the names of the run's files, without those that are left over from an earlier training."""
    # A new start overwrites only the epochs that it saves. Its config file tells when it began.
    is_repeated = log.trainings[1] > 1 and not log.options.get("load")
    configs = [files.modified(name) for name in _CONFIGS if name in files.names]
    started = max(configs) if is_repeated and configs and log.options.get("checkpoint", 1) != 1 else None
    return without_stale_files(files, numbering, log.trainings, started)


class CryoDrgn(Format):
    """The format of a cryoDRGN training run. The network's weights are never fetched or opened."""

    name = "cryodrgn"
    heads = (_LOG,)
    subfolders = ("analyze", "analyze.*", "landscape.*", "convergence.*")
    files = {
        **dict.fromkeys((_LOG, *_CONSOLE_LOGS), Fetch.LOG),
        **dict.fromkeys(_CONFIGS, Fetch.WHOLE),
        **dict.fromkeys(("z.pkl", "z.*.pkl", "reconstruct.mrc", "reconstruct.*.mrc"), Fetch.ON_DEMAND),
        **dict.fromkeys(("analyze*/umap.pkl", "analyze*/labels.pkl", "analyze*/vol_*.mrc"), Fetch.ON_DEMAND),
    }

    def recognises(self, names: Collection[str], heads: Mapping[str, bytes]) -> bool:
        first_line = heads.get(_LOG, b"").partition(b"\n")[0].decode(errors="replace")
        if COMMAND.search(first_line):
            return True
        return any(name in names for name in _CONFIGS) and any(map(VECTORS.fullmatch, names))

    def read(self, files: Files) -> Result:
        log = files.follow(_LOG, TrainingLog)
        saved = files.document(next((name for name in _CONFIGS if name in files.names), _CONFIGS[0]))
        config = saved if isinstance(saved, dict) else {}
        if log.epoch is not None:
            reached: float = log.epoch
        else:  # a run that is continued in a new folder, or has lost its log, tells nothing of its files
            reached = -1 if log.command and not log.options.get("load") else math.inf
        numbering = Numbering(_counts_from_zero(log, config), reached, log.epoch if log.finished else None)
        names, params = _current_files(files, log, numbering), _params(log, config)
        return Result(
            curves=log.curves(),
            overview=("total_loss", "gen_loss", "kld"),
            params=params,
            command=log.command_line,
            ending="finished" if log.finished else None,
            evidence="Its log says that it finished.",
            step_name="epoch",
            last_step=log.total or log.options.get("num_epochs"),
            pace_from=log.last_search,
            doing=log.doing,
            maps=maps_in(names, numbering),
            latents=latents_in(names, numbering, _subset(params)),
        )
