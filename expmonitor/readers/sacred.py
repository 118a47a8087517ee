"""Read the run folders of Sacred's FileStorageObserver."""

import re
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from typing import Any

from expmonitor.model.run import origin_of
from expmonitor.plugin import Curve, Fetch, Files, Format, Result
from expmonitor.readers.training.layouts import STANDARD, is_events

_ENDINGS: dict[str, Any] = {"COMPLETED": "finished", "FAILED": "failed", "INTERRUPTED": "aborted", "TIMEOUT": "aborted"}
_SIGNS = {
    "run.json": re.compile(rb'(?s)\A(?=.*"experiment":\s*\{).*"(status|base_dir)":'),
    "metrics.json": re.compile(rb'\A\s*\{\s*"[^"]*":\s*\{\s*"steps":\s*\[[^\]]*(\Z|\],\s*"(timestamps|values)")'),
    "info.json": re.compile(rb'_T":\s*\['),
}


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _unwrapped(value: Any) -> Any:
    return _mapping(value).get("value", value)


def _curve(steps: Any, values: Any, stamps: Any = None) -> Curve | None:
    """Return a curve of the points that are numbers. Sacred saves a NumPy number as an object with a `value`."""
    if not (isinstance(steps, list) and isinstance(values, list) and (count := min(len(steps), len(values)))):
        return None
    x, y = ([_unwrapped(each) for each in part[:count]] for part in (steps, values))
    kept = [at for at in range(count) if type(x[at]) in (int, float) and type(y[at]) in (int, float)]
    try:
        times = [datetime.fromisoformat(stamps[at]).replace(tzinfo=UTC).timestamp() for at in kept]
    except (TypeError, ValueError, LookupError):
        times = None
    return Curve([x[at] for at in kept], [y[at] for at in kept], times=times) if kept else None


def _origin(run: Mapping[str, Any]) -> dict[str, str]:
    """Return the command, host and commit in run.json."""
    experiment, options = _mapping(run.get("experiment")), _mapping(_mapping(run.get("meta")).get("options"))
    updates, repositories = options.get("UPDATE"), experiment.get("repositories")
    args = [options["COMMAND"]] if options.get("COMMAND") else []
    args += ["with", *updates] if updates and isinstance(updates, list) else []
    commit = _mapping(repositories[0]).get("commit") if repositories and isinstance(repositories, list) else ""
    return origin_of(experiment.get("mainfile"), args, _mapping(run.get("host")).get("hostname"), commit)


class Sacred(Format):
    """A folder with run.json, config.json, and series in metrics.json or info.json."""

    name = "sacred"
    files = dict.fromkeys([*_SIGNS, "config.json"], Fetch.WHOLE) | {"cout.txt": Fetch.LOG}
    heads = tuple(_SIGNS)

    def recognises(self, names: Collection[str], heads: Mapping[str, bytes]) -> bool:
        if not any(_SIGNS[name].search(head) for name, head in heads.items()):
            return False
        # A folder with another logger's curves is left to that logger's reader.
        return not any(
            is_events(name) or (name.endswith((".csv", ".jsonl")) and STANDARD.match(name)) for name in names
        )

    def read(self, files: Files) -> Result:
        run, info = _mapping(files.document("run.json")), _mapping(files.document("info.json"))
        curves = {name: _curve(info.get(f"{name}_T"), values) for name, values in info.items()}
        for name, logged in _mapping(files.document("metrics.json")).items():
            curves[name] = _curve(*map(_mapping(logged).get, ("steps", "values", "timestamps"))) or curves.get(name)
        status, trace = str(run.get("status")), run.get("fail_trace")
        error = f": {str(trace[-1]).strip()[:300]}" if trace and isinstance(trace, list) else "."
        origin: dict[str, Any] = _origin(run)
        return Result(
            **origin,
            curves={name: curve for name, curve in curves.items() if curve},
            params=_mapping(files.document("config.json")),
            ending=_ENDINGS.get(status),
            evidence=f"Its run.json says {status}{error}",
        )
