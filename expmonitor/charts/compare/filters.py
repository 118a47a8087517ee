"""Parses and applies filters such as `lr<0.01 model=resnet50 ring`. A run passes if every term holds."""

import operator
import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from expmonitor.analysis.parameters import text_of, value_text
from expmonitor.model.errors import MonitorError
from expmonitor.model.run import Run
from expmonitor.model.states import State

PROPERTIES = ("name", "state", "host", "format", "tag", "alias", "path")  # keys that every run has
_WORD = r"""(?:"[^"]*"|'[^']*'|[^\s<>=!"']+)"""
_TERM = re.compile(rf"""\s*({_WORD})(?:\s*(<=|>=|!=|==|=|<|>)\s*("[^"]*"|'[^']*'|[^\s<>=]\S*))?(?:\s+|$)""")
_ORDERS: dict[str, Callable[[float, float], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _host(run: Run) -> str:
    place = run.id.place
    return place.host if place.kind == "mongodb" else place.machine


def _is_in_path(word: str, run: Run) -> bool:
    """Return whether a word of the path starts with `word`, so `ring` misses /engineering. States never match."""
    if word in tuple(State):
        return False
    start = "*[!a-z0-9]" if word[:1].isalnum() else "*"
    return fnmatchcase(f"/{run.location.lower()}", f"{start}{word}*")


class Term(NamedTuple):
    """One term of a filter. A bare word has an empty comparison and value."""

    text: str  # as it was typed
    key: str
    comparison: str
    value: str

    def values_in(self, run: Run, label: str, tags: Sequence[str]) -> list[str]:
        """Return the values that the key names in the run: a property, a parameter, or a metric's last value."""
        host = _host(run)
        hosts = [host, host.rpartition("@")[2].partition(":")[0]]
        if run.id.place.kind == "local":
            hosts.append("local")
        own: dict[str, list[str]] = {
            "name": [label, run.name],
            "state": [run.state],
            "host": hosts,
            "format": [run.format],
            "tag": list(tags),
            "alias": [run.alias] if run.alias else [],
            "path": [run.id.place.path, run.location],
        }
        texts = own.get(self.key, []) + ([] if (text := text_of(run, self.key)) is None else [text])
        if not texts and self.key in run.metrics and len(values := run.metrics[self.key][1]):
            return [value_text(float(values[-1]))]
        return [value_text(run.step)] if not texts and self.key == "step" and run.step is not None else texts

    def holds(self, run: Run, label: str, tags: Sequence[str]) -> bool:
        """Return whether the run satisfies this term."""
        if not self.comparison:
            word = self.key.lower()
            names = (label.lower(), run.name.lower(), run.alias.lower(), _host(run).lower())
            named = any(fnmatchcase(name, f"*{word}*") or word in name for name in names)
            return named or _is_in_path(word, run) or word in (run.state, run.format, *map(str.lower, tags))
        found = self.values_in(run, label, tags)
        if order := _ORDERS.get(self.comparison):
            return any(order(number, float(self.value)) for number in map(_number, found) if number is not None)
        equal = any(_same(text, wanted) for text in found for wanted in {self.value, *self.value.split(",")})
        return equal != (self.comparison == "!=")


def _same(text: str, wanted: str) -> bool:
    if (number := _number(text)) is not None and number == _number(wanted):
        return True
    return text.lower() == wanted.lower() or fnmatchcase(text.lower(), wanted.lower())


class Query:
    """A parsed filter. Invalid text raises MonitorError."""

    def __init__(self, text: str) -> None:
        self.terms: list[Term] = []
        position = 0
        while text[position:].strip():
            if not (match := _TERM.match(text, position)):
                raise MonitorError(
                    f"The filter cannot be read at {text[position:]!r}. Write terms like lr<0.01 model=vgg."
                )
            key, comparison, value = (re.sub(r"""^(["'])(.*)\1$""", r"\2", part or "") for part in match.groups())
            if comparison in _ORDERS and _number(value) is None:
                raise MonitorError(f"The filter {match[0].strip()!r} needs a number after {comparison}.")
            self.terms.append(Term(match[0].strip(), key, comparison, value))
            position = match.end()

    def admits(self, run: Run, label: str, tags: Sequence[str] = ()) -> bool:
        """Return whether the run passes the filter. `tags` are the user's, and are added to the run's own."""
        return all(term.holds(run, label, (*run.tags, *tags)) for term in self.terms)

    def unknown_keys(self, runs: Sequence[Run]) -> list[str]:
        """Return the keys that none of the runs has, which are probably misspelt."""
        compared = (term for term in self.terms if term.comparison and term.key != "tag")
        return [term.key for term in compared if not any(term.values_in(run, "", ()) for run in runs)]
