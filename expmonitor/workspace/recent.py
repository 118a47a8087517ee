"""The locations that the user has opened lately. They are kept out of workspaces, which may be shared."""

import json
import logging
from collections.abc import Iterable

import msgspec

from expmonitor.model.files import replacing
from expmonitor.model.location import Location
from expmonitor.sync.cache.layout import CacheLayout, disk_problem

_FILE = "recent-locations.json"
_MOST = 15


def recent_locations(cache: CacheLayout) -> list[str]:
    """Return the recent locations as they can be typed, newest first."""
    try:
        return msgspec.convert(json.loads((cache.root / _FILE).read_bytes()), list[str])
    except FileNotFoundError:
        return []
    except (OSError, ValueError) as error:
        logging.getLogger(__name__).warning("%s cannot be read, so the list starts again: %s", _FILE, error)
        return []


def remember_locations(cache: CacheLayout, locations: Iterable[Location]) -> None:
    """Put locations at the top of the recent ones, without their secrets."""
    texts = dict.fromkeys([*(each.saved for each in locations), *recent_locations(cache)])
    try:
        cache.create()
        with replacing(cache.root / _FILE, fsync=False) as part:
            part.write_text(json.dumps(list(texts)[:_MOST], indent=1), "utf-8")
    except OSError as error:
        raise disk_problem(error, cache.root) from None
