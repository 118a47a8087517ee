"""Read the files in which training frameworks save their settings."""

import posixpath
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from expmonitor.model.errors import Damaged
from expmonitor.model.files import FetchPolicy, Folder, Rewriting
from expmonitor.model.meaning import is_run_specific
from expmonitor.model.runtime import lazy_regex
from expmonitor.readers.base import Companion, Reading
from expmonitor.readers.companions.job_logs import is_job_log
from expmonitor.readers.decoders.values.documents import MAX_PARAMETER_FILE, read_params, read_yaml
from expmonitor.readers.decoders.values.pickles import MAX_ARGUMENTS, read_saved_arguments
from expmonitor.readers.decoders.values.plain import literal
from expmonitor.readers.training.frameworks import framework_of

_WORDS = "config|cfg|hyp|args|arguments|hparams|hyperparams|hyperparameters|opt|opts|options|params|parameters|variant"
PARAMETER_FILES = tuple(f"{word}.{suffix}" for word in _WORDS.split("|") for suffix in ("json", "yaml", "yml"))
# The run itself saved these. Any other may be an input, which a run overrides.
_SAVED_ARGUMENTS = (
    "args.json",
    "args.yaml",
    "hparams.json",
    "hparams.yaml",
    "hyperparams.yaml",
    "opt.yaml",
    "params.json",
)
# Files with these names give parameters only if they hold a usual setting. Other JSON files may be logs.
_CANDIDATE = lazy_regex(rf"(?i)[^/]+\.ya?ml|[^/]*(?<![a-z])({_WORDS}|conf|settings|flags|setup)[\d_-]*\.json")
_NO_SETTINGS = lazy_regex(r"(?i)\.|conda|environment|dvc|docker|generation_|tokenizer|preprocessor|.*(result|metric)")
_SETTING = lazy_regex(r"(?i)(?<![a-z])(lr|learning.?rate|batch.?size|epochs|seed|optimi[sz]er|weight.?decay)(?![a-z])")
_HYDRA_CONFIG, _OVERRIDES = ".hydra/config.yaml", ".hydra/overrides.yaml"
_ARGUMENTS = "training_args.bin"
_CHECKPOINT = lazy_regex(r"checkpoint-(\d+)")
_MODEL_CONFIG_KEYS = {"transformers_version", "_diffusers_version", "architectures"}
_INCIDENTAL = lazy_regex(
    r"best_.*|epoch|global_step|total_flos|num_input_tokens_seen|stateful_callbacks/.*|is_\w+_zero|env_info|config"
    r"|(distributed_state|hydra)/.*|hub_model_id|resume(_from(_checkpoint)?)?|local_rank|report_to"
    r"|(master|main_process)_(addr|port)|dist_url|.* at 0x[0-9a-f]+>.*"
)
_TRACKER_KEY = lazy_regex(r"(?i)(.*[\W_])?(wandb|mlflow)([\W_](logger|init|kwargs|args|run|resume))*[\W_]?id")


def tracker_id_in(params: Mapping[str, Any]) -> str:
    """Return the W&B or MLflow run id that the parameters record, or an empty string if they record none or several."""
    texts = (value for key, value in params.items() if key[-2:].lower() == "id" and _TRACKER_KEY.fullmatch(key))
    ids = {text for text in texts if isinstance(text, str) and re.fullmatch(r"[\w.-]{6,}", text)}
    return ids.pop() if len(ids) == 1 else ""


def is_incidental(key: str) -> bool:
    """Return whether a parameter is bookkeeping, such as a counter or the run's own path, and not a setting."""
    return bool(_INCIDENTAL.fullmatch(key) or _TRACKER_KEY.fullmatch(key)) or is_run_specific(key)


class ParameterFiles(Companion):
    """The config and argument files of a run, which fill `Reading.params`."""

    def attaches(self, folder: Folder, file: str | None) -> list[str]:
        shared = file is not None and _has_siblings(folder, file)
        names = [
            name for name in (_SAVED_ARGUMENTS if shared else (*PARAMETER_FILES, _ARGUMENTS)) if name in folder.files
        ]
        if hydra := folder.folders.get(posixpath.dirname(_HYDRA_CONFIG)):
            names += [path for path in (_HYDRA_CONFIG, _OVERRIDES) if posixpath.basename(path) in hydra.files]
        names = names or _candidates(folder, file if shared else None)
        if file is None:
            saved = (name for name, part in folder.folders.items() if _ARGUMENTS in part.files)
            numbered = sorted((int(match[1]), match[0]) for match in map(_CHECKPOINT.fullmatch, saved) if match)
            paths = sorted((f"{name}/{_ARGUMENTS}" for _, name in numbered), key=lambda path: folder.entry(path).mtime)
            names += paths[-2:]  # the newest may be half written
        return names

    def policy(self, name: str) -> FetchPolicy | None:
        own = posixpath.basename(name)
        if own == _ARGUMENTS:  # each checkpoint repeats them
            return FetchPolicy(rewriting=Rewriting.CUMULATIVE, limit=MAX_ARGUMENTS)
        is_ours = own in PARAMETER_FILES or name == _OVERRIDES or _CANDIDATE.fullmatch(name)
        return FetchPolicy(limit=MAX_PARAMETER_FILE) if is_ours else None

    def read(self, reading: Reading, names: list[str]) -> None:
        model_file = framework_of(reading.files.entries).model_file
        params: dict[str, Any] = {}
        for name in sorted(names, key=lambda name: _precedence(reading, name)):
            own = posixpath.basename(name)
            if own == _ARGUMENTS:
                params |= reading.parsed(name, read_saved_arguments, quiet=True) or {}
            elif name == _OVERRIDES:
                params |= reading.parsed(name, read_overrides) or {}
            elif own not in PARAMETER_FILES:
                params |= reading.parsed(name, _possible_settings) or {}
            elif own != model_file:
                params |= reading.parsed(name, _settings) or {}
        reading.params |= params


class LogParameterFiles(ParameterFiles):
    """The parameter files beside a program's own log. A scheduler's logs lie in the project's folder, and get none."""

    def attaches(self, folder: Folder, file: str | None) -> list[str]:
        return [] if file is None or is_job_log(file) else super().attaches(folder, file)


def _candidates(folder: Folder, file: str | None) -> list[str]:
    """Return the only file that may hold the settings of the folder's run, or of the log `file` among several."""
    if file:
        stem = posixpath.splitext(file)[0]
        own = (stem + end for end in (".yaml", ".yml", "_config.yaml", "_config.json", "_args.json", "_params.json"))
        return [name for name in own if name in folder.files][:1]
    names = [name for name in folder.files if name.endswith(("ml", ".json")) and _CANDIDATE.fullmatch(name)]
    names = [name for name in names if not _NO_SETTINGS.match(name)]
    return names if len(names) == 1 and folder.files[names[0]].size <= MAX_PARAMETER_FILE else []


def _possible_settings(path: Path) -> dict[str, Any]:
    """Return a file's parameters, or an empty dict if it turns out to hold something else."""
    try:
        found = read_params(path)
    except (Damaged, UnicodeError):
        return {}
    return found if any(map(_SETTING.search, found)) else {}


def _has_siblings(folder: Folder, file: str) -> bool:
    """Return whether the folder has other logs of the same type, so that its config could belong to any."""
    suffix = posixpath.splitext(file)[1]
    return any(name != file and name.endswith(suffix) and name not in PARAMETER_FILES for name in folder.files)


def _precedence(reading: Reading, name: str) -> tuple[int, float, int, str]:
    """Return a sort key by which later files win. Hydra's overrides add only what its config lacks."""
    own = posixpath.basename(name)
    if own == _ARGUMENTS:
        return 3, reading.files.entries[name].mtime, len(name), name
    rank = {_OVERRIDES: 1, _HYDRA_CONFIG: 2}.get(name, 4 if own in _SAVED_ARGUMENTS else 0)
    return rank, 0, 0, name


def _settings(path: Path) -> dict[str, Any]:
    found = read_params(path)
    is_model_config = path.name == "config.json" and not _MODEL_CONFIG_KEYS.isdisjoint(found)
    return {} if is_model_config else found


def read_overrides(path: Path) -> dict[str, Any]:
    """Return the parameters in Hydra's list of command-line overrides."""
    items = read_yaml(path, MAX_PARAMETER_FILE) or []
    if not isinstance(items, list):
        raise Damaged("it holds no list of overrides. Check the file")
    # Skip deletions (~key) and {dict} values, whose items are already in the config.
    pairs = (re.fullmatch(r"\+{0,2}(\w[\w./@-]*)=(?!\{)(.*)", item) for item in items if isinstance(item, str))
    return {pair[1].replace(".", "/"): literal(pair[2]) for pair in pairs if pair}
