"""Copies the collections of a MongoDB database into the cache, as files of JSON lines."""

import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from expmonitor.model.files import Entry, replacing
from expmonitor.model.location import Location
from expmonitor.remote.mongo import Database
from expmonitor.remote.ssh.transports import SshClient
from expmonitor.sync.cache.cached_run import CachedRun
from expmonitor.sync.cache.changes import keep_attempt, last_attempt_has
from expmonitor.sync.cache.integrity import checksum_of
from expmonitor.sync.cache.manifest import CachedFile

_BATCH = 5000


class DatabaseCopier(Database):
    """A connection that keeps a cached copy of its database up to date."""

    def __init__(self, location: Location, ssh: SshClient) -> None:
        super().__init__(location, ssh)
        self._ids: dict[str, tuple[int, list[Any]]] = {}  # by file name: the file's size, and the ids in it

    def copy_into(self, copy: CachedRun, inserted: Sequence[str], edited: Sequence[str], omit: Sequence[str]) -> None:
        """Update the copy with the new documents of `inserted` collections and all those of `edited` ones."""
        with self.translating_errors():
            present = self.collection_names()
            for name in (*inserted, *edited):
                file = f"{name}.json"
                if name not in present and file not in copy.manifest.files:
                    continue
                collection = self.collection(name)
                with copy.editing() as manifest:
                    path = copy.path(file)
                    path.parent.mkdir(exist_ok=True)
                    if name in present and file in manifest.files and not copy.is_intact(file):
                        copy.forget(file)
                        self._ids.pop(file, None)
                    projection = dict.fromkeys(omit, False)
                    if name in inserted:
                        changed = self._extend(copy, path, collection, projection)
                    else:
                        changed = _rewrite(path, _lines(collection.find({}, projection).sort("_id")))
                    if changed or file not in manifest.files:
                        manifest.entries[file] = entry = Entry(path.stat().st_size, time.time())
                        checksum = checksum_of(path, entry.size)
                        copy.record(file, CachedFile(entry.size, entry.mtime, appended=True, checksum=checksum))

    def _extend(self, copy: CachedRun, path: Path, collection: Any, projection: dict[str, bool]) -> bool:
        """Add a collection's new documents to its file, and return whether the file has changed."""
        ids = self._cached_ids(path)
        changed = False
        # Ids from several writers do not arrive in order, so a count finds late insertions as well as deletions.
        if ids and collection.count_documents({"_id": {"$lte": ids[-1]}}) != len(ids):
            lines = dict(zip(ids, path.read_text(encoding="utf-8").splitlines(keepends=True), strict=True))
            ids = [found["_id"] for found in collection.find({}, ["_id"]).sort("_id")]
            has_deletions = lines.keys() - set(ids) and path.name in copy.manifest.files
            # Collections that were emptied together share one attempt.
            if has_deletions and not last_attempt_has(copy, path.name):
                keep_attempt(copy)
            missing = [each for each in ids if each not in lines]
            for start in range(0, len(missing), _BATCH):
                for found in collection.find({"_id": {"$in": missing[start : start + _BATCH]}}, projection):
                    lines[found["_id"]] = _lines([found])
            ids = [each for each in ids if each in lines]
            changed = _rewrite(path, "".join(lines[each] for each in ids))
        with path.open("a", encoding="utf-8", newline="") as file:
            for found in collection.find({"_id": {"$gt": ids[-1]}} if ids else {}, projection).sort("_id"):
                file.write(_lines([found]))
                ids.append(found["_id"])
                changed = True
        self._ids[path.name] = path.stat().st_size, ids
        return changed

    def _cached_ids(self, path: Path) -> list[Any]:
        """Return the ids of the documents in a cached file."""
        from bson import json_util

        size, ids = self._ids.pop(path.name, (None, []))
        if not path.exists() or path.stat().st_size == size:
            return ids if path.exists() else []
        with path.open("r+b") as file:
            whole = file.read().rpartition(b"\n")
            file.truncate(len(whole[0] + whole[1]))  # a killed program may have left half a line
        return [json_util.loads(json.dumps(json.loads(line)["_id"])) for line in whole[0].splitlines()]


def _lines(documents: Any) -> str:
    from bson import json_util

    return "".join(json_util.dumps(document) + "\n" for document in documents)


def _rewrite(path: Path, text: str) -> bool:
    """Replace a file's text if it differs, and return whether it did."""
    if path.exists() and path.read_text(encoding="utf-8") == text:
        return False
    with replacing(path) as part:
        part.write_text(text, encoding="utf-8", newline="")
    return True
