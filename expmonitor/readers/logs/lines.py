"""What one printed line says: its counters, its phase and its named numbers.

Logs are untrusted, so every repeat in these expressions is bounded or cannot backtrack.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

LONGEST_LINE = 4096
METRIC_WORD = re.compile(
    r"(?i)loss|reward|perplexity|accuracy|(?<![a-z])(?:acc|ppl|auc|f1|mse|rmse|mae|nll|elbo|bleu|psnr|m?iou|dice)(?![a-z])"
)
BAR = re.compile(r"%\|[^|]{0,400}+\||\d(?:it|[a-zA-Z]{0,12}/s|s/[a-z]{1,12}) \[\d\d:|\[\d[\d:]{3,9}<[\d?]")

_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,40}+[A-Za-z]|[\x08\ufeff]")
_DRAWN_BAR = re.compile(r"[━█]{3}|\[[=>.#\- ]{8,200}+\]")
_KERAS = re.compile(r" *+(\d{1,9})/(\d{1,9}|Unknown) (?:\[[=>.]++\]|━++|- \d++m?s)")
_STAMP = re.compile(
    r"(?<![\w.])(?:\d{4}[-/]\d\d[-/]\d\d[T_ ]?|\d\d/\d\d(?:/\d{2,4})? (?=\d\d:))?"
    r"\d{1,3}:\d\d(?::\d\d(?:[.,]\d{1,9})?)?(?![\d.])"
    r"|(?<![\d.])\d{4}[-/]\d\d[-/]\d\d"
    r"|(?<![\w.])[\w.]{1,80}+:[\w<>]{1,80}+:\d{1,6}+ - "  # a logger's module, function and line
)
_COUNT = r"(?:\d{1,3}(?:,\d{3}){1,4}(?!\d)|\d{1,15}+(?:\.\d{1,20}+)?+)"
_OF = r"(?: *+(?:/|of) *+(?P<total>\d{1,15}+))?"
_COUNTER = re.compile(
    r"(?i)(?<![\w/.-])(?:(?P<epoch>epoch|ep(?= *+[:=]))|(?P<episode>episode)"
    r"|(?P<step>(?:global|train|total)[_ ]?step|step|iteration|iter|itr|update)|(?P<batch>batch(?:_idx)?))"
    rf"(?:\((?P<phase>train|val|test)\))?[ \t:=#\[(]*+(?P<count>{_COUNT})(?P<thousands>k\b)?{_OF}(?![\w%])\]?"
)
_FRACTION = re.compile(r"[\[(] *+(?P<count>\d{1,15}+) *+/ *+(?P<total>\d{1,15}+)(?: \(\d++%\))? *+[\])]")
_EPOCH_AND_BATCH = re.compile(r"\[(\d{1,9}+), *+(\d{1,15}+)\] (?=(?i:loss))")
_PHASE = re.compile(
    r"(?i)(?<![\w/.-])(train(?:ing)?|val(?:id(?:ation|ating)?)?|eval(?:uation)?|test(?:ing)?|dev)"
    r"\b(?![/.-]\w)"
)
_NUMBER = r"[-+]?(?:\d{1,3}(?:,\d{3}){1,4}(?![\d.])|(?:\d++\.?+\d*+|\.\d++)(?:e[-+]?\d++)?+|nan|inf(?:inity)?)"
_PAIR = re.compile(
    r"(?i)(?<![\w/.@-])(?P<name>(?:(?:learning|grad|gradient|avg|average|mean|best|total) )?[^\W\d][\w/.@-]{0,79}+)"
    r"(?:(?: ?\([\w%/]{1,8}\))?[ \t]*+(?P<sign>[:=])[ \t]*+|[ \t]++)"
    rf"(?:tensor\(|np\.float\d\d\(|\[(?=[^,\]]{{1,30}}\]))?(?P<value>{_NUMBER})(?:ms|s)?(?![\w/]|[.:-]\d|,\d)"
)
_KNOWN_BARE = re.compile(r"(?i)lr|learning rate|grad[_ ]norm")
_NO_METRIC = re.compile(r"(?i)eta|pid|rank|line|seed|port|cuda|info|debug|warning|error|.*\.py")
_SETTING_NAME = re.compile(
    r"(?i)(.*_)?(epochs|batch_?size|weight_decay|momentum|(max|num|warmup)_\w+)|.*loss_(weight|scale|coef|factor)\w*"
)
_SETTINGS = re.compile(r"(?i)Namespace\(|(?<![\w-])--[a-z]|\.(?:ckpt|pth?|h5|keras|safetensors)\b")


@dataclass
class Line:
    """Any part may be missing."""

    values: dict[str, float] = field(default_factory=dict)
    epoch: float | None = None
    step: float | None = None
    total: float | None = None  # that the step counts up to
    step_name: str = "step"
    is_validation: bool = False
    is_heading: bool = False  # nothing but its counter
    is_summary: bool = False  # a finished Keras bar, which may be drawn more than once


def names_a_metric(names: Iterable[str]) -> bool:
    return any(METRIC_WORD.search(name) and not _SETTING_NAME.fullmatch(name) for name in names)


def without_colour(text: str) -> str:
    return _COLOUR.sub("", text)


def read_line(text: str) -> Line:
    if keras := _KERAS.match(text):
        if keras[1] != keras[2] or "ETA:" in text:
            return Line()
        return Line(_pairs(text[keras.end() :], ""), total=float(keras[2]), is_summary=True)
    if bars := list(BAR.finditer(text)):  # what is printed while a bar is drawn follows it on the same line
        text = text[bars[-1].end() :].partition("]")[2]
    if _DRAWN_BAR.search(text) or _SETTINGS.search(text):
        return Line()
    line = Line()
    text = text.replace("'", "").replace('"', "")
    text, phase = _take_counters(_STAMP.sub(" ", text) if ":" in text or "-" in text else text, line)
    line.values = _pairs(text, phase)
    if not names_a_metric(line.values) and any(map(_SETTING_NAME.fullmatch, line.values)):
        return Line()
    line.is_heading = not any(map(str.isalnum, text))
    phases = [phase] if phase else _PHASE.findall(text)
    line.is_validation = bool(phases) and not phases[0].lower().startswith("train")
    return line


def _take_counters(text: str, line: Line) -> tuple[str, str]:
    """Gives the rest of the text, and the phase if a counter names it."""
    phase, is_batch = "", False
    text = _EPOCH_AND_BATCH.sub(r"epoch \1 step \2 ", text)
    for found in _COUNTER.finditer(text):
        if found["batch"] and not (found["total"] or METRIC_WORD.search(text)):  # its size
            continue
        count = float(found["count"].replace(",", "")) * (1000 if found["thousands"] else 1)
        phase = phase or found["phase"] or ""
        if found["epoch"]:
            line.epoch = count if line.epoch is None else line.epoch
        elif count.is_integer() and (line.step is None or (is_batch and found["step"])):
            line.step, line.total = count, float(found["total"]) if found["total"] else None
            line.step_name, is_batch = "episode" if found["episode"] else "step", not found["step"]
    text = _COUNTER.sub("|", text)
    fractions = list(_FRACTION.finditer(text)) if line.step is None else []
    if len(fractions) > 1 and line.epoch is None:
        line.epoch = float(fractions.pop(0)["count"])
    if fractions:
        line.step, line.total = float(fractions[0]["count"]), float(fractions[0]["total"])
    return text, phase


def _pairs(text: str, phase: str) -> dict[str, float]:
    """A phase holds for the names after it: "train loss: 1 acc: 2 val loss: 3" has `train/acc` and `val/loss`."""
    values: dict[str, float] = {}
    end = 0
    for found in _PAIR.finditer(text):
        name = found["name"]
        if not (found["sign"] or METRIC_WORD.search(name) or _KNOWN_BARE.fullmatch(name)):
            continue
        if _NO_METRIC.fullmatch(name):
            continue
        if words := _PHASE.findall(text, end, found.start()):
            phase = words[-1]
        end, name = found.end(), name.replace(" ", "_")
        has_phase = _PHASE.match(name.replace("_", " ").replace("/", " "))
        if phase and not (has_phase or _KNOWN_BARE.fullmatch(found["name"])):
            name = f"{phase.lower()}/{name}"
        values.setdefault(name, float(found["value"].replace(",", "")))
    return values
