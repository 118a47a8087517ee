"""Collect the settings that a job prints."""

import json
from collections.abc import Iterable
from typing import Any

from expmonitor.model.runtime import lazy_regex

_MAX_SETTINGS = 2000
_MAX_LINES = 5000  # Settings are looked for only in this many lines from the start.
_MAX_CHARS = 64 << 10
_MIN_BLOCK = 4
_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
_USUAL = lazy_regex(r"(?i)(.*[._])?(batch_?size|seed|epochs|weight_decay|optimizer)")
_LOGGER = lazy_regex(r".{0,120}?\bINFO\b[\]:| -]{0,3} |\[[\d:., /-]{8,30}\] ")
_SETTING = lazy_regex(
    r"( *+)([A-Za-z_][\w.-]{0,79}+)(?: \.{3,}+ (.*)| *+[:=] *+([^\s,]*+|[\[('\"][^=:]*[\])'\"]),? *+)"
)
_DICT_CALL = lazy_regex(r"(\w{1,80}+) = dict\(([^()]*+)\)")  # as in a config that is Python code
_ITEM = lazy_regex(
    r"""(?<![\w.])['"]?([A-Za-z_]\w{0,79}+)(?:=|['"]: )(?!Namespace\(|\{)"""
    r"""('[^']{0,999}+'|"[^"]{0,999}+"|\[[^\]]{0,999}+\]|\([^)]{0,999}+\)|[^,)}]{0,999}+)"""
)
_MENTION = lazy_regex(
    r"(?<![\w./-])(?:--([\w./-]{1,80})[ =]|([A-Za-z][\w./-]{0,80})['\"]? {0,40}(?:[=:]|\.{3,80})) {0,40}['\"]?"
    r"(-?[\w.][\w.+-]*+)(?![/:=(])"
)


def mentioned_settings(text: str) -> list[tuple[str, str]]:
    """Return every name and value that could be a setting. Unlike `PrintedSettings`, this also returns metrics."""
    return [(option or key, value.rstrip(".")) for option, key, value in _MENTION.findall(text)]


class PrintedSettings:
    """A reader of argparse's Namespace, of a dict of settings, and of blocks with one setting on each line."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self._lines = 0
        self._block: dict[str, str] = {}
        self._parents: list[tuple[int, str]] = []  # the indentation and name of each section that is open
        self._is_settings = self._is_in_namespace = False

    def take(self, text: str) -> bool:
        """Read the next line, and return whether it is known to hold settings."""
        self._lines += 1
        if self._lines > _MAX_LINES or len(text) > _MAX_CHARS or len(self.values) >= _MAX_SETTINGS:
            return False
        if self._is_in_namespace or "Namespace(" in text:
            self._is_in_namespace = text.rstrip().endswith(",")
            return self._add(_ITEM.findall(text.partition("Namespace(")[2] or text))
        if found := _DICT_CALL.fullmatch(text):
            return self._add((f"{found[1]}.{name}", value) for name, value in _ITEM.findall(found[2]))
        if "{" in text and len(items := _ITEM.findall(text, text.index("{"))) >= _MIN_BLOCK:
            names = [name for name, _ in items]
            if any(map(_USUAL.fullmatch, names)) and not {"epoch", "step", "loss"}.intersection(names):
                return self._add(items)
        return self._continues_block(text)

    def _continues_block(self, text: str) -> bool:
        """Add a line of one name and value to the current block, and return whether that block holds settings."""
        prefix = _LOGGER.match(text) if "INFO" in text or text.startswith("[") else None
        found = _SETTING.fullmatch(text, prefix.end() if prefix else 0)
        if found:
            self._parents = [parent for parent in self._parents if parent[0] < len(found[1])]
            name, value = ".".join([*(name for _, name in self._parents), found[2]]), found[3] or found[4]
        if not found or name in self._block or len(self._block) >= _MAX_SETTINGS:
            self._block, self._parents, self._is_settings = {}, [], False
            return False
        if value:
            self._block[name] = value
        else:
            self._parents.append((len(found[1]), found[2]))
        self._is_settings |= bool(_USUAL.fullmatch(name))
        return self._is_settings and len(self._block) >= _MIN_BLOCK and self._add(self._block.items())

    def _add(self, items: Iterable[tuple[str, str]]) -> bool:
        self.values.update((name, _value(text.strip())) for name, text in items if name not in self.values)
        return True


def _value(text: str) -> Any:
    """Return the number, truth value, list or string that the text spells."""
    try:
        return json.loads(_CONSTANTS.get(text, text.replace("'", '"')), parse_constant=str)
    except (ValueError, RecursionError):
        return text
