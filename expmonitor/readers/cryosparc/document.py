"""A job's job.json, of CryoSPARC v5 or v4. Any key may be missing or of another type, and then counts as absent."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from expmonitor.model.profile import Profile
from expmonitor.readers.decoders.values.documents import read_json
from expmonitor.readers.decoders.values.plain import flatten, number, require_dict

# The FSC curves by mask. The first that a job has is the one that its resolution is normally taken from.
_MASKS = {
    "autotight_noisesub": "Corrected",
    "noisesub": "Corrected",
    "autotight": "Auto-tightened mask",
    "tightmask": "Tight mask",
    "resmask": "Resolution mask",
    "loosemask": "Loose mask",
    "sphericalmask": "Spherical mask",
    "nomask": "Unmasked",
}


def positive(value: Any) -> float | None:
    """Return the value if it is a finite number above zero."""
    return found if (found := number(value)) and found > 0 else None


def _dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _list(value: Any, kind: type = dict) -> list[Any]:
    """Return the items of a list that have the given type."""
    return [item for item in value if isinstance(item, kind)] if isinstance(value, list) else []


def _text(value: Any) -> str:
    return value.strip() if isinstance(value, str) else ""


class Output(NamedTuple):
    """One of a job's output groups, such as its particles or the volume of one class."""

    type: str
    num_items: float | None
    stats: dict[str, Any]  # its summary and its latest statistics, with the FSC's keys among them

    def resolution(self, threshold: float = 0.143) -> float | None:
        """Return the reported resolution in Å, at the threshold 0.143 or 0.5."""
        if threshold == 0.5:
            return positive(self.stats.get(f"radwn_{self.mask}_05_A"))
        keys = "radwn_final_A", "fsc_resolution", f"radwn_{self.mask}_A"
        return next(filter(None, (positive(self.stats.get(key)) for key in keys)), None)

    @property
    def mask(self) -> str:
        """The key of the mask with which the reported resolution was measured, or "" if that is not known."""
        final = positive(self.stats.get("radwn_final_A"))
        lengths = {mask: positive(self.stats.get(f"radwn_{mask}_A")) for mask in _MASKS}
        return next((mask for mask, length in lengths.items() if length and final in (None, length)), "")

    @property
    def is_at_limit(self) -> bool:
        """Whether the resolution is the limit of the box, and not a point at which the FSC crosses its threshold."""
        shell, box = positive(self.stats.get("radwn_final")), positive(self.stats.get("N"))
        return bool(shell and box and shell >= box / 2 - 1.5)

    @property
    def grid(self) -> tuple[float | None, float | None]:
        """The pixel size in Å and the box size in pixels."""
        pixels = [value for key, value in self.stats.items() if key.endswith("psize_A")]
        edges = [edge for key, shape in self.stats.items() if key.endswith("/shape") for edge in _list(shape, object)]
        return positive([*pixels, self.stats.get("psize")][0]), positive([*edges, self.stats.get("N")][0])

    def curves(self) -> list[Profile]:
        """Return the FSC curves, starting with the one that gives the reported resolution."""
        edge = (positive(self.stats.get("N")) or 0) * (positive(self.stats.get("psize")) or 0)
        curves = []
        for mask in sorted(_MASKS, key=lambda mask: mask != self.mask):
            y, shells = (
                np.array(list(map(number, _list(self.stats.get(key), object))), float)
                for key in (f"fsc_{mask}", "radwns")
            )
            if edge and np.isfinite(y).any():
                shells = shells if len(shells) == len(y) else np.arange(len(y)) + 0.5
                reported = {level: length for level in (0.143, 0.5) if (length := self.resolution(level))}
                own = reported if mask == self.mask else None
                curves.append(
                    Profile("fsc", _MASKS[mask], shells / edge, y, resolutions=own, is_masked=mask != "nomask")
                )
        return curves


class JobFile(NamedTuple):
    """The contents of job.json."""

    type: str = ""
    title: str = ""
    status: str = ""
    reason: str = ""  # its last error, or why it is still queued
    is_deleted: bool = False
    tags: tuple[str, ...] = ()
    parents: tuple[str, ...] = ()
    params: dict[str, Any] = {}
    outputs: dict[str, Output] = {}
    history: dict[float, float] = {}  # the resolution in Å by iteration


def read_job(path: Path) -> JobFile:
    """Read job.json, preferring v5's keys to v4's field by field."""
    job = require_dict(read_json(path))
    spec = _dict(job.get("spec"))
    old_params = (pair for key in ("params_base", "params_spec") for pair in _dict(job.get(key)).items())
    params = {name: each["value"] for name, each in old_params if "value" in _dict(each)} | _dict(spec.get("params"))
    slots = [*_dict(spec.get("inputs")).values(), *_list(job.get("input_slot_groups"))]
    parents = [_text(each.get("job_uid")) for slot in slots for each in _list(_dict(slot).get("connections"))]
    parents = [each for each in {*parents, *_list(job.get("parents"), str)} if re.fullmatch(r"J[0-9]{1,9}", each)]
    groups = {_text(each.get("name")): each for each in _list(job.get("output_result_groups"))}
    errors = [_text(each.get("message")) for each in _list(job.get("errors_run")) if not each.get("warning")]
    status = _text(job.get("status"))
    return JobFile(
        type=_text(spec.get("type")) or _text(job.get("job_type")),
        title=_text(job.get("title")),
        status=status,
        reason=_text(job.get("queue_message")) if status == "queued" else next(filter(None, errors[::-1]), ""),
        is_deleted=job.get("deleted") is True,
        tags=(*_list(job.get("workspace_uids"), str), *(["final result"] if job.get("is_final_result") else [])),
        parents=tuple(sorted(parents, key=lambda each: int(each[1:]))),
        params=flatten(params),
        outputs={name: _output(_dict(each)) for name, each in (groups | _dict(spec.get("outputs"))).items()},
        history={
            float(found[1]): length
            for each in _list(job.get("progress"))
            if (found := re.search(r"(?i)iteration ([0-9]{1,9})", _text(each.get("message"))))
            and (length := positive(each.get("gsfsc")))
        },
    )


def _output(group: dict[str, Any]) -> Output:
    stats = _dict(group.get("summary")) | _dict(group.get("latest_summary_stats"))
    stats |= _dict(stats.get("fsc_info")) or _dict(stats.get("fsc_info_best"))
    return Output(_text(group.get("type")), number(group.get("num_items")), stats)
