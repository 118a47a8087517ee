"""What the user has opened and seen lately. It is kept out of workspaces, which may be shared."""

import json
import logging
from collections.abc import Iterable, Mapping
from typing import TypeVar

import msgspec

from expmonitor.model.files import replacing
from expmonitor.model.location import Location
from expmonitor.sync.cache.layout import CacheLayout, disk_problem

_FILE = "recent-locations.json"
_MOST = 15
_SEEN_FILE = "last-seen.json"
_MOST_SEEN = 20_000
_T = TypeVar("_T")


def _read(cache: CacheLayout, name: str, kind: type[_T]) -> _T:
    try:
        return msgspec.convert(json.loads((cache.root / name).read_bytes()), kind)
    except FileNotFoundError:
        return kind()
    except (OSError, ValueError) as error:
        logging.getLogger(__name__).warning("%s cannot be read, so the list starts again: %s", name, error)
        return kind()


def _write(cache: CacheLayout, name: str, contents: object) -> None:
    try:
        cache.create()
        with replacing(cache.root / name, fsync=False) as part:
            part.write_text(json.dumps(contents, indent=1), "utf-8")
    except OSError as error:
        raise disk_problem(error, cache.root) from None


def recent_locations(cache: CacheLayout) -> list[str]:
    """Return the recent locations as they can be typed, newest first."""
    return _read(cache, _FILE, list[str])


def remember_locations(cache: CacheLayout, locations: Iterable[Location]) -> None:
    """Put locations at the top of the recent ones, without their secrets."""
    texts = dict.fromkeys([*(each.saved for each in locations), *recent_locations(cache)])
    _write(cache, _FILE, list(texts)[:_MOST])


def last_seen(cache: CacheLayout) -> dict[str, str]:
    """Return the condition that each run was in when a summary last showed it, by the run's location."""
    return _read(cache, _SEEN_FILE, dict[str, str])


def remember_seen(cache: CacheLayout, conditions: Mapping[str, str]) -> None:
    """Store the conditions of the runs that a summary shows. The runs seen longest ago are forgotten first."""
    others = [pair for pair in last_seen(cache).items() if pair[0] not in conditions]
    _write(cache, _SEEN_FILE, dict([*others[-_MOST_SEEN:], *conditions.items()]))
