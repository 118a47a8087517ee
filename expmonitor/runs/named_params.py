"""Infers parameters from the folder or file names of a sweep, for runs that saved none."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from expmonitor.model.meaning import is_run_specific
from expmonitor.model.redaction import is_secret, without_secrets
from expmonitor.model.runtime import lazy_regex
from expmonitor.readers.decoders.values.plain import literal

_NUMBER = r"(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d{1,2})?"
_EXTENSION = lazy_regex(r"(?i)(\.monitor)?\.(csv|tsv|jsonl?|ndjson|log|txt|out)$")
_DATE_OR_ID = lazy_regex(
    r"(?<![\d.])((19|20)\d\d([-_.]?)[01]\d\3[0-3]\d|[A-Z][a-z]{2}[0-3]\d(?=_\d\d-))([-_T]?\d\d([-_:]?\d\d){1,2})?(?!\d)"
    r"|(?<![A-Za-z\d.])(?=\d*[a-f])(?=[a-f]*\d)[\da-f]{7,}(?![A-Za-z\d.])"
)
_FIRST_WORD = r"(?:n|num|max|min|batch|learning|weight|hidden|embed|top|label|lora|warmup)[_-]"
_KEY = rf"(?:{_FIRST_WORD})?[A-Za-z]+"
# A number ends its word, or the next pair follows at once.
_PAIR = lazy_regex(rf"(?<![A-Za-z])({_KEY})[_-]?({_NUMBER})(?=$|[-_, ]|(?![eE]-?\d)[A-Za-z]{{2,}}\d)")
_ASSIGNMENT = lazy_regex(
    rf"((?<=,)[A-Za-z][\w.]*|^[A-Za-z][\w.]*(?==[^=]*,)|(?<![A-Za-z\d])(?:\w+\.)*{_KEY}\d*)="
    rf"(-?{_NUMBER}(?=$|[-_, ])|[^=, ]+?(?=$|[, ]|[-_]{_KEY}\d*=))"
)
_SETTING = lazy_regex(
    rf"(?i){_FIRST_WORD}\w+|lr|seed|bs|bsz|batch(size)?|wd|decay|dropout|drop|momentum|mom|alpha|beta|gamma|lambda|lam"
    r"|eps|epsilon|tau|sigma|eta|temp(erature)?|hidden|dim|depth|width|layers?|heads?|rank|epochs|fold|warmup|clip|noise"
)
_NO_SETTING = lazy_regex(
    r"(?i)v|ver|version|rev|run|job|task|trial|exp|experiment|attempt|try|id|slurm|array|node|gpu|host|port|time|ts"
    r"|checkpoint|ckpt|step|epoch|iter|train|test|val|log|logs|out|output|results?|metrics|part|copy"
)
_PROCESS_KEYS = {"rank"}  # these count as parameters only together with another


class _Name(NamedTuple):
    """The parameters in one folder's or file's name."""

    certain: dict[str, Any]
    possible: dict[str, Any]  # such as resnet50: a setting only where siblings differ in it


@lru_cache(maxsize=50_000)
def _parsed(name: str) -> _Name:
    name = _DATE_OR_ID.sub(" ", _EXTENSION.sub("", name))
    certain, possible = {}, {}
    for found in _ASSIGNMENT.finditer(name):
        key, value = found[1], literal(found[2])
        words = name[: found.end(1)].rpartition("=")[2]  # The key of "api_key=x" is only its last word.
        if _may_be_a_setting(key) and not is_secret(words, value):
            certain[key] = value
    for key, text in _PAIR.findall(_ASSIGNMENT.sub(" ", name)):
        is_padded = re.match(r"0\d", text) and key.lower() not in ("seed", "fold")  # lr001 may be 0.001 or 0.01
        if is_padded or not _may_be_a_setting(key):
            continue
        if _SETTING.fullmatch(key) or re.match(r"0?\.|.*[eE]-", text):
            certain[key] = literal(text)
        elif len(text) < 5:
            possible[key] = literal(text)
    return _Name({} if certain.keys() <= _PROCESS_KEYS else without_secrets(certain), without_secrets(possible))


def _may_be_a_setting(key: str) -> bool:
    return not (_NO_SETTING.fullmatch(key) or is_run_specific(key))


def params_in_names(paths: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Return the parameters in each path. A name counts only if a sibling has the same keys with other values."""
    families: dict[tuple[object, ...], list[tuple[str, _Name]]] = defaultdict(list)
    for path in paths:
        place: tuple[object, ...] = ()
        for part in path.split("/"):
            name = _parsed(part)
            place += (frozenset(name.certain) or part,)
            if name.certain:
                families[place].append((path, name))
    found: dict[str, dict[str, Any]] = defaultdict(dict)
    for family in families.values():
        names = [name for _, name in family]
        shared = [key for key in names[0].possible if all(key in name.possible for name in names)]
        varied = [key for key in shared if len({name.possible[key] for name in names}) > 1]
        if varied or any(name.certain != names[0].certain for name in names):
            for path, name in family:
                found[path] |= name.certain | {key: name.possible[key] for key in varied}
    return dict(found)
