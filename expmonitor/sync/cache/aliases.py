"""Chooses the paths of a run's cached files, so that a cache is valid on NTFS, APFS, HFS+, exFAT and ext4 alike.

A file keeps its remote name unless one of those file systems would refuse it, change it, or confuse it with a name that
the run already has. It then gets an alias, such as `lr_0+48be6d2b808b.1.csv` for `lr:0.1.csv`, which the manifest
records. Aliases are the same on every system.
"""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from unicodedata import normalize

from expmonitor.sync.cache.layout import digest

# Windows allows 259 characters. Of these, 65 are left for the cache's folder, and 35 for a run's longest subfolder.
_MAX_LENGTH = 259 - 65 - 35
_FOLDER_MARGIN = 12  # The limit for a folder's path is this much lower.
ALIAS_MARK = re.compile(r"\+[0-9a-f]{12}")
_UNSAFE = re.compile(
    r'[:*?"<>|\\]|[. ]$|^$'
    r"|^(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\.|$)"  # Windows' devices
    r"|^[^.]{0,6}~[0-9]+(\.|$)"  # the 8.3 name of another file
    r"|^\._"  # macOS keeps another file's metadata under this name
    f"|{ALIAS_MARK.pattern}"
)
_SUFFIXES = re.compile(r"(\.[A-Za-z0-9_-]{1,8}){0,2}\Z")


class PathChooser:
    """Chooses a path for each file of one run. Of names that a file system would confuse, the first stays as it is."""

    def __init__(self, run_folder: str, aliases: Mapping[str, str]) -> None:
        self._room = _MAX_LENGTH - len(run_folder)  # `run_folder` is relative to the cache's folder.
        self._spellings: dict[str, str] = {}  # the files and folders that are in use, by their folded paths
        self._seen = set(aliases)
        for path in aliases.values():
            for end in re.finditer(r"/|\Z", path):
                self._spellings[_folded(path[: end.start()])] = path[: end.end()]

    def aliases_for(self, names: Iterable[str]) -> dict[str, str]:
        """Reserve paths for the names that are new, lower case first, and return those that differ from the name."""
        new = sorted(set(names) - self._seen, key=lambda name: (name.swapcase(), name))
        self._seen.update(new)
        return {name: path for name in new if (path := self._choose(name)) != name}

    def _choose(self, name: str) -> str:
        path, parts = "", name.split("/")
        for depth, part in enumerate(parts, 1):
            end = "/" if depth < len(parts) else ""
            plain = path + part + end
            is_free = _is_safe(part) and self._spellings.setdefault(_folded(path + part), plain) == plain
            path = plain if is_free else path + _alias(part, end) + end
        length = max(len(path.encode()), len(path.rpartition("/")[0].encode()) + _FOLDER_MARGIN)
        return path if length <= self._room else _alias(parts[-1], "//" + name.removesuffix(parts[-1]))


def _folded(text: str) -> str:
    """Return a text that is the same for all names that some file system takes for one. NTFS compares in upper case."""
    return text.lower() if text.isascii() else normalize("NFD", text.casefold().upper().casefold())


@lru_cache(maxsize=1024)  # Most runs use the same few names.
def _is_safe(part: str) -> bool:
    """Return whether every file system stores a name unchanged. HFS+, for example, decomposes accented letters."""
    is_stable = part.isprintable() and normalize("NFC", part) == part == normalize("NFD", part)
    return is_stable and not _UNSAFE.search(_folded(part))


def _alias(part: str, context: str) -> str:
    """Return a safe name that is unique to this name and context. It keeps the suffixes, which readers depend on."""
    stem = _SUFFIXES.sub("", part, count=1)
    suffixes = part[len(stem) :]
    # Files such as `a.db` and `a.db-wal` share a hash, so that one can be found from the other.
    identity = digest(f"{context}\0{stem}\0{'' if suffixes == suffixes.lower() else suffixes}")
    readable = re.sub(r"[^A-Za-z0-9-]+", "_", re.sub("[\u0300-\u036f]", "", normalize("NFD", stem)))
    return f"{readable[:17]}+{identity}{suffixes}"
