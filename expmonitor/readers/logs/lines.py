"""Parse the counters, phase and named numbers of one printed line.

A log repeats a few line templates with different digits, so each template is searched only once for the positions of
its numbers. Logs are untrusted, so every repeat in these expressions is bounded or cannot backtrack.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from expmonitor.analysis.log_text import strip_ansi
from expmonitor.model.meaning import METRIC_WORD
from expmonitor.model.runtime import lazy_regex

MAX_LINE_CHARS = 4096
BAR = lazy_regex(r"%\|[^|]{0,400}+\||\d(?:it|[a-zA-Z]{0,12}/s|s/[a-z]{1,12}) \[\d\d:|\[\d[\d:]{3,9}<[\d?]")

_MAX_TEMPLATES = 4096
_ZEROS = str.maketrans("123456789", "000000000")
_WORD = lazy_regex(r"[^\W\d](?<!\d[eE](?=[-+]?\d))[\w/.@'\"-]*+")  # the e of 1e-5 does not start a word
_DRAWN_BAR = lazy_regex(r"[━█]{3}|\[[=>.#\- ]{8,200}+\]")
_KERAS = lazy_regex(r" *+(\d{1,9})/(\d{1,9}|Unknown) (?:\[[=>.]++\]|━++|- \d++m?s)")
_STAMP = lazy_regex(
    r"(?<![\w.])(?:\d{4}[-/]\d\d[-/]\d\d[T_ ]?|\d\d/\d\d(?:/\d{2,4})? (?=\d\d:))?"
    r"\d{1,3}:\d\d(?::\d\d(?:[.,]\d{1,9})?)?(?![\d.]|[eE][-+]?\d)"
    r"|(?<![\d.])\d{4}[-/]\d\d[-/]\d\d(?![eE][-+]?\d)"
    r"|(?<![\w.])[\w.]{1,80}+:[\w<>]{1,80}+:\d{1,6}+ - "  # a logger's module, function and line
    r"|\(\w{1,80}+:\d{1,6}+\)"
)
_COUNT = r"(?:\d{1,3}(?:,\d{3}){1,4}(?!\d)|\d{1,15}+(?:\.\d{1,20}+)?+)"
_OF = r"(?: *+(?:/|of) *+(?P<total>\d{1,15}+))?"
_COUNTER = lazy_regex(
    r"(?i)(?<![\w/.-])(?<!per )(?<!best )(?<!max )(?:(?P<epoch>epoch|ep(?= *+[:=]| \d))|(?P<episode>episode)"
    r"|(?P<step>(?:global|train|total)[_ ]?step|step|iteration|iter|itr|update|total_timesteps"
    r"|(?:(?:train|valid|test|dev)\w{0,20}?_)?num_updates|(?<=, )iters)|(?P<batch>batch(?:_idx)?))"
    rf"(?:\((?P<phase>train|val|test)\))?[ \t:=#\[(]*+(?P<count>{_COUNT})(?P<thousands>k\b)?{_OF}(?![\w%])\]?"
)
# Counters that have no name before them. A group is named after the kind of its counter.
# Each comes with a text that every line with it has, which is quicker to find.
_UNNAMED_COUNTERS = [
    ("] ", lazy_regex(r"\[(?P<epoch>\d{1,9}+), *+(?P<step>\d{1,15}+)\] (?=(?i:loss))")),
    ("]", lazy_regex(r"^\[(?P<step>\d{1,9}+)\](?=\t|  )")),  # XGBoost and LightGBM
    ("Train: ", lazy_regex(r"(?<=Train: )(?P<epoch>\d{1,9}+)(?= \[)")),  # timm
    ("epoch", lazy_regex(r"(?<![\w.])(?P<epoch>\d{1,9}+)(?:/(?P<total>\d{1,9}+))?epoch\b")),  # ESPnet
    ("batch", lazy_regex(r"(?<=:)\d{1,9}+-(?P<batch>\d{1,9}+)batch\b")),
    ("][", lazy_regex(r"(?<=\d\]\[) *+(?P<batch>\d{1,9}+)\]")),  # as in "Epoch: [3][50]"
]
_LOOKS_BACK = lazy_regex(r"(?i)\b(?:best|restor\w++|load(?:ed|ing))\b")
_FRACTION = lazy_regex(
    r"(?:[\[(]|(?<=[a-z] \|)(?= [\d/]++ \]))"
    r" *+(?P<count>\d{1,15}+) *+/ *+(?P<total>\d{1,15}+)(?: \( *+\d++%\))? *+[\])]"
)
_RANK = lazy_regex(r"(?i)(?:(?<![\w-])(?:global_|local_)?rank|(?<=\[)(?:default|gpu))[ :=_]{0,2}(\d{1,6}+)(?![\w.])")
_TASK_LABEL = lazy_regex(r" *+(\d{1,5}+): (?=.*\|\|)")  # written by srun --label before a line that has a counter
_PHASE = lazy_regex(
    r"(?i)(?<![\w/.-])(train(?:ing)?|val(?:id(?:ation|ating|ate)?)?|eval(?:uation|uating|uate)?|test(?:ing)?|dev)"
    r"\b(?![/.-]\w)"
)
_NUMBER = r"[-+]?(?:\d{1,3}(?:,\d{3}){1,4}(?![\d.])|(?:\d++\.?+\d*+|\.\d++)(?:e[-+]?\d++)?+|nan|inf(?:inity)?)"
_NAME_WORD = r"[^\W\d][\w/.@-]{0,79}+"
_PAIR = lazy_regex(
    rf"(?i)(?<![\w/.@-])(?P<name>{_NAME_WORD}(?: {_NAME_WORD}){{0,5}}?)"
    r"(?:(?: of the \w++)? on(?: the)? \d++ \w++ (?:images|samples))?"
    r"(?:(?: ?\([\w%/]{1,16}\))?[ \t]*+(?P<sign>[:=])[ \t]*+|(?<! of)[ \t]++(?:- )?)"
    r"(?:tensor\(|np\.float\d\d\(|\[(?=[^,\]]{1,30}\])|\d++/\d++(?: \((?=[\d.]++%)| ?= ?))?"
    rf"(?P<value>{_NUMBER})(?:ms|s)?(?![\w/]|[.:-]\d|,\d)(?: \( *+(?P<mean>{_NUMBER})\))?"
)
# Words before a name that are not part of it: log levels, the previous value's unit, and connectives.
_FILLER = lazy_regex(
    r"(?i)info|debug|m?s|secs?|seconds|[mg]i?b|\w++/s|with|and|the|on|at|set|done|finished|completed?|ended|.*\."
)
_ENDING = lazy_regex(r"(?i)value|is|on|for|the|set|data(?:set)?")
_KNOWN_BARE = lazy_regex(r"(?i)lr|learning_rate|grad_norm")
_NO_METRIC = lazy_regex(r"(?i)eta|pid|rank|line|seed|port|cuda|info|debug|warning|error|.*\.py")
_NO_COUNTER = lazy_regex(r"(?i)time|mem|elapsed|size|fold|class|layer|trial|run|gpu|seed|rank")
_SETTING_NAME = lazy_regex(
    r"(?i)(.*_)?(epochs|batch_?size|weight_decay|momentum|(max|num|warmup)_(?!acc)\w+)"
    r"|.*loss_(weight|scale|coef|factor)\w*"
)
_SETTINGS = lazy_regex(r"(?i)Namespace\(|(?<![\w-])--[a-z]|\.(?:ckpt|pth?|h5|keras|safetensors)\b")
_BOX_ROW = lazy_regex(rf"(?i)\| ++([^\W\d][\w/. -]{{0,79}}+)\| ++({_NUMBER})? *+\|")
_BARE_ROW = lazy_regex(rf"(?i) *+(\d{{1,15}}+)[ \t]++({_NAME_WORD})[ \t]++(?!\d++ *+$)({_NUMBER}) *+")
_FULL_BAR = lazy_regex(r"100%\|[^|]{0,400}+\| *+(\d++)/\1 \[[^\]]*+\]")
_BOX_STEP = lazy_regex(r"(?i)(.*/)?(total[_ ]?timesteps|TotalEnvInteracts|steps?)")


@dataclass(slots=True)
class ParsedLine:
    """The values and counters of one printed line, any of which may be missing."""

    values: dict[str, float] = field(default_factory=dict)
    validation: str = ""  # the word, such as "test", that marks a line of a phase other than training
    has_metric: bool = False  # one of its values is a known metric
    counts_batches: bool = False  # its step may count the batches of a validation
    is_heading: bool = False  # the line holds only its counter
    epoch: float | None = None
    step: float | None = None
    total: float | None = None  # the value that the step counts up to
    epochs: float | None = None  # the value that the epoch counts up to
    step_name: str = "step"
    results: dict[str, float] | None = None  # the values that hold for the whole validation, if this is its last batch
    rank: int | None = None
    whole_number: tuple[str, float] | None = None  # its first named integer, which may be a counter
    is_summary: bool = False  # a finished Keras bar, which may be drawn more than once


NOTHING = ParsedLine()  # the result for every line without a counter, value or phase


class _Counter(NamedTuple):
    """The position of one step or epoch counter in a line."""

    kind: str  # epoch, episode, step or batch
    count_at: slice
    factor: int = 1
    total_at: slice | None = None


class _Template(NamedTuple):
    """The positions of a line's numbers, after it is cut at `start` and its quotes are removed."""

    start: int
    counters: list[_Counter]
    fractions: list[tuple[slice, slice]]  # such as [3/50], which count where nothing else does
    pairs: dict[str, slice]
    means: dict[str, slice] | None  # the values that a validation's last batch gives for all of it
    rank_at: slice | None
    whole_number: tuple[str, slice] | None
    facts: tuple[str, bool, bool, bool]  # the fields of `ParsedLine` that do not depend on the digits


class _Pairs(NamedTuple):
    """The positions of a line's named numbers."""

    values: dict[str, slice]
    means: dict[str, slice]  # running means, as in "loss 0.5 (0.6)"
    whole_number: tuple[str, slice] | None
    has_metric: bool


def names_a_metric(names: Iterable[str]) -> bool:
    """Return whether any of the names is that of a known metric and not of a setting."""
    return any(METRIC_WORD.search(name) and not _SETTING_NAME.fullmatch(name) for name in names)


def without_colour(text: str) -> str:
    """Remove ANSI escapes, backspaces and byte order marks."""
    if text.isprintable():
        return text
    return strip_ansi(text).replace("\b", "").replace("\ufeff", "")


def read_line(text: str) -> ParsedLine:
    """Parse a line by the built-in rules."""
    if keras := _KERAS.match(text):
        if keras[1] != keras[2] or "ETA:" in text:
            return ParsedLine()
        text = text[keras.end() :]
        return ParsedLine(_numbers(text, _pairs(text, "").values), total=float(keras[2]), is_summary=True)
    template = _template_of(_zeroed(text))
    if template is None:
        return NOTHING
    text = _unquoted(text[template.start :])
    line = ParsedLine(_numbers(text, template.pairs), *template.facts)
    _take_counters(text, template, line)
    if template.rank_at:
        line.rank = int(text[template.rank_at])
    if template.whole_number:
        line.whole_number = template.whole_number[0], _number(text[template.whole_number[1]])
    if template.means and line.total in (None, line.step):
        line.results = _numbers(text, template.means)
    return line


def read_box(rows: Iterable[str]) -> ParsedLine:
    """Parse a box of "| name | value |" rows, as Stable-Baselines3 prints. A box without a step gives no values."""
    line, section = ParsedLine(has_metric=True), ""
    for found in filter(None, map(_BOX_ROW.match, rows)):
        name = found[1].strip().replace(" ", "_")
        if not found[2]:
            section = name if name.endswith("/") else section
        elif line.step is None and _BOX_STEP.fullmatch(name) and _number(found[2]).is_integer():
            line.step = _number(found[2])
        else:
            line.values[section + name] = _number(found[2])
    return ParsedLine() if line.step is None else line


def read_bare_row(text: str) -> ParsedLine | None:
    """Parse a line of only a step, a name and a value. A phase alone, as in nanoGPT's "250 val 3.1", names its loss."""
    found = _BARE_ROW.fullmatch(text)
    if not found:
        return None
    name = f"{found[2].lower()}/loss" if _PHASE.fullmatch(found[2]) else found[2]
    return ParsedLine({name: _number(found[3])}, has_metric=names_a_metric([name]), step=float(found[1]))


def read_full_bar(text: str) -> ParsedLine | None:
    """Parse the description and postfix of a completed tqdm bar, if they hold an epoch and a known metric."""
    found = _FULL_BAR.search(text) if len(text) <= MAX_LINE_CHARS else None
    if not found:
        return None
    postfix = found[0][:-1].split(", ", 2)[2:]  # It follows the times and the rate.
    line = read_line(" ".join([text[: found.start()], *postfix]))
    line.values.pop("v_num", None)  # Lightning's version number
    return line if line.has_metric and line.epoch is not None else None


@lru_cache(maxsize=_MAX_TEMPLATES)
def with_phase(phase: str, name: str) -> str:
    """Return the name with the phase as its prefix, unless it already starts with a phase."""
    return name if _PHASE.match(re.sub("[_/-]", " ", name)) else f"{phase}/{name}"


@lru_cache(maxsize=_MAX_TEMPLATES)
def validation_in(text: str) -> str:
    """Return the last phase that the text names, in lower case, unless it is training."""
    phase = "".join(_PHASE.findall(text)[-1:]).lower()
    return "" if phase.startswith("train") else phase


def _number(text: str) -> float:
    return float(text.replace(",", ""))


def _numbers(text: str, places: dict[str, slice]) -> dict[str, float]:
    return {name: float(text[place].replace(",", "")) for name, place in places.items()}


def _take_counters(text: str, template: _Template, line: ParsedLine) -> None:
    is_batch = False
    for kind, place, factor, total in template.counters:
        count = _number(text[place]) * factor
        if kind == "epoch":
            if line.epoch is None:
                line.epoch, line.epochs = count, float(text[total]) if total else None
        elif count.is_integer() and (line.step is None or (is_batch and kind == "step")):
            line.step, line.total = count, float(text[total]) if total else None
            line.step_name, is_batch = "episode" if kind == "episode" else "step", kind != "step"
    if line.step is None and template.fractions:
        place, total = template.fractions[0]
        if len(template.fractions) > 1 and line.epoch is None:
            line.epoch, line.epochs = float(text[place]), float(text[total])
            place, total = template.fractions[1]
        line.step, line.total = float(text[place]), float(text[total])


def _zeroed(text: str) -> str:
    """Replace the digits of numbers by zeros. Digits in a name, such as top5, are kept."""
    zeroed = text.translate(_ZEROS)
    for start, end in _names_with_digits(zeroed):
        zeroed = zeroed[:start] + text[start:end] + zeroed[end:]
    return zeroed


@lru_cache(maxsize=_MAX_TEMPLATES)
def _names_with_digits(zeroed: str) -> list[tuple[int, int]]:
    return [found.span() for found in _WORD.finditer(zeroed) if "0" in found[0]]


def _unquoted(text: str) -> str:
    return text.replace("'s ", " ").replace("'", "").replace('"', "")


def _blanked(pattern: re.Pattern[str], filler: str, text: str) -> str:
    """Overwrite each match with `filler`, so that the remaining text keeps its positions."""
    return pattern.sub(lambda found: filler * len(found[0]), text)


def _place(found: re.Match[str], group: str) -> slice:
    return slice(*found.span(group))


@lru_cache(maxsize=_MAX_TEMPLATES)
def _template_of(text: str) -> _Template | None:
    """Return a line's template, or None for a progress bar or settings. It must not depend on the digits' values."""
    start = _end_of_bars(text)
    text = text[start:]
    if _DRAWN_BAR.search(text) or _SETTINGS.search(text):
        return None
    text = _unquoted(text)
    if ":" in text or "-" in text:
        text = _blanked(_STAMP, " ", text)
    counters, phase, text = _counters(text)
    if counters and _LOOKS_BACK.search(text, 0, counters[0].count_at.start):  # It names an earlier step.
        return None
    rank_at, text = _rank(text)
    pairs = _pairs(text, phase)
    if not names_a_metric(pairs.values) and any(map(_SETTING_NAME.fullmatch, pairs.values)):
        return None
    fractions = [(_place(found, "count"), _place(found, "total")) for found in _FRACTION.finditer(text)]
    first_value = min((place.start for place in pairs.values.values()), default=len(text))
    validation = validation_in(phase or text[:first_value])
    if not any((counters, fractions, pairs.values, validation)):
        return None
    counts_batches = bool(validation and (phase or _may_count_batches(text, counters, fractions)))
    facts = validation, pairs.has_metric, counts_batches, not any(map(str.isalnum, text))
    means = None if not validation else pairs.values if phase else pairs.means
    whole_number = None if any(counter.kind != "epoch" for counter in counters) else pairs.whole_number
    return _Template(start, counters, fractions, pairs.values, means, rank_at, whole_number, facts)


def _may_count_batches(text: str, counters: list[_Counter], fractions: list[tuple[slice, slice]]) -> bool:
    """Return whether a validation line counts batches by name, or in brackets after its phase, as in "Test: [3/79]"."""
    kinds = {counter.kind for counter in counters} - {"epoch"}
    if kinds or not fractions:
        return kinds == {"batch"}
    before = text[: fractions[0][0].start].rstrip()
    return before.endswith(("[", "(")) and bool(validation_in(before))


def _end_of_bars(text: str) -> int:
    """Return where the text after the line's last progress bar starts. What is printed during a bar follows it."""
    bars = list(BAR.finditer(text))
    return len(text) - len(text[bars[-1].end() :].partition("]")[2]) if bars else 0


def _rank(text: str) -> tuple[slice | None, str]:
    """Return the position of the rank of the process that printed the line, and the text without it."""
    found = _RANK.search(text) or _TASK_LABEL.match(text)
    if not found or METRIC_WORD.search(text, 0, found.start()):  # After a metric, "rank" is one too.
        return None, text
    return slice(*found.span(1)), text[: found.start()] + " " * len(found[0]) + text[found.end() :]


def _counters(text: str) -> tuple[list[_Counter], str, str]:
    """Return the line's counters, the phase if a counter names one, and the text without the counters."""
    counters, phase = [], ""
    for clue, pattern in _UNNAMED_COUNTERS:
        if clue in text and (found := pattern.search(text)):
            total = _place(found, "total") if found.groupdict().get("total") else None
            counters += [_Counter(kind, _place(found, kind), 1, total) for kind in found.groupdict() if kind != "total"]
            text = _blanked(pattern, "|", text)
    rest = text
    for found in _COUNTER.finditer(text):
        rest = rest[: found.start()] + "|" * len(found[0]) + rest[found.end() :]
        if found["batch"] and not (found["total"] or METRIC_WORD.search(text)):  # a batch size, not a counter
            continue
        phase = phase or found["phase"] or ""
        kind = next(kind for kind in ("epoch", "episode", "step", "batch") if found[kind])
        total = _place(found, "total") if found["total"] else None
        counters.append(_Counter(kind, _place(found, "count"), 1000 if found["thousands"] else 1, total))
    return sorted(counters, key=lambda counter: counter.count_at.start), phase, rest


@lru_cache(maxsize=_MAX_TEMPLATES)
def _name_of(phrase: str) -> tuple[str, bool]:
    """Return the words before a value as one name without a phase, and whether it is that of a known metric."""
    words = [word for word in phrase.split() if not _PHASE.fullmatch(word)] or phrase.split()
    while len(words) > 1 and _FILLER.fullmatch(words[0]):
        del words[0]
    while len(words) > 1 and _ENDING.fullmatch(words[-1]):
        del words[-1]
    name = "_".join(words)
    return name, names_a_metric([name]) and names_a_metric([words[0], words[-1]])


def _needs_no_sign(pair: re.Match[str]) -> bool:
    """Return whether a name and number with only a space between them are a value: a known one, or a table's cell."""
    name, is_metric = _name_of(pair["name"])
    if pair["name"].endswith((" on", " for", " the")):  # as in "accuracy on 500 images"
        return False
    if is_metric and METRIC_WORD.search(name.rpartition("_")[2] if " " in pair["name"] else name):
        return True
    is_cell = pair.string.endswith("| ", 0, pair.start()) and pair.string.startswith(" |", pair.end())
    return is_cell or bool(_KNOWN_BARE.fullmatch(name))


def _pairs(text: str, phase: str) -> _Pairs:
    """Return the position of each named value. In "train loss: 1 acc: 2", the phase applies to both names."""
    places: dict[str, slice] = {}
    means: dict[str, slice] = {}
    end, whole_number, has_metric = 0, None, False
    for found in _PAIR.finditer(text):
        name, is_metric = _name_of(found["name"])
        last_word = found["name"].rpartition(" ")[2]
        if _NO_METRIC.fullmatch(last_word) and not found["name"].lower().endswith(" error"):
            continue
        if not (whole_number or is_metric or _NO_COUNTER.search(name)) and found["value"].isdigit():
            whole_number = (name, _place(found, "value")) if found["sign"] or not places else None
        if not (found["sign"] or _needs_no_sign(found)):
            continue
        if words := _PHASE.findall(text, end, found.start("value")):
            phase = words[-1]
        end, has_metric = found.end(), has_metric or is_metric
        if phase and not _KNOWN_BARE.fullmatch(name):
            name = with_phase(phase.lower(), name)
        places.setdefault(name, _place(found, "value"))
        if found["mean"]:
            means.setdefault(name, _place(found, "mean"))
    return _Pairs(places, means, whole_number, has_metric)
