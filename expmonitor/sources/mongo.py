"""Copies collections from MongoDB into files of JSON lines. It only ever reads the database."""

from __future__ import annotations

import json
import re
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from expmonitor.files import Entry, replacing
from expmonitor.location import Location, parse_location
from expmonitor.sources import ssh
from expmonitor.sources.cache import CachedRun
from expmonitor.sources.failures import LinkError, Remedy
from expmonitor.sources.manifest import CachedFile

_BATCH = 5000
_TIMEOUT_MS = 10_000
_UNAUTHORISED, _WRONG_PASSWORD = 13, 18


class Database:
    """One connection, for one thread; `close` may come from any."""

    def __init__(self, location: Location, ssh_config: str | None) -> None:
        self._location, self._ssh_config = location, ssh_config
        self._client: Any = None
        self._tunnel: ssh.SshStream | None = None
        self._sockets: tempfile.TemporaryDirectory[str] | None = None
        self._ids: dict[str, tuple[int, list[Any]]] = {}  # by collection: the file's size, and the ids in it
        self.prompted = False

    def open(self, ask: ssh.Ask | None) -> None:
        try:
            import pymongo
        except ImportError:
            raise LinkError(
                f"{self._location}: MongoDB needs pymongo. Install it with: pip install pymongo", Remedy.STOP
            ) from None
        parts = urlsplit(self._location.uri or str(self._location))
        options: dict[str, Any] = {"serverSelectionTimeoutMS": _TIMEOUT_MS, "socketTimeoutMS": 2 * _TIMEOUT_MS}
        if self._location.via:
            user = "".join(parts.netloc.rpartition("@")[:2])
            parts = parts._replace(netloc=user + quote(self._open_tunnel(ask), safe=""))
            options["directConnection"] = True
        with self._explaining():
            self._client = pymongo.MongoClient(parts.geturl(), **options)
            try:
                self._names()
            except pymongo.errors.OperationFailure as error:
                if error.code != _UNAUTHORISED or parts.username or not ask:
                    raise
                self.prompted = True
                name = ask(str(self._location), "User name: ")
                password = ask(str(self._location), "Password: ") if name else None
                if not password:
                    raise
                self._client.close()
                self._client = pymongo.MongoClient(parts.geturl(), username=name, password=password, **options)
                self._names()

    def _open_tunnel(self, ask: ssh.Ask | None) -> str:
        """A private Unix socket, so that no other user of this computer can use the tunnel."""
        via, target = self._location.via, self._location.host
        self._sockets = ssh.socket_folder()
        path = f"{self._sockets.name}/mongo.sock"
        self._tunnel = ssh.SshStream(parse_location(via if "://" in via else f"{via}:"), self._ssh_config)
        forward = ["-L", f"{path}:{target}" + ("" if re.search(r":\d+$", target) else ":27017")]
        try:
            self._tunnel.open(forward, ["cat"], b"expmonitor\n", re.compile(b"expmonitor\n"), ask)
        finally:
            self.prompted = self._tunnel.prompted
        return path

    def _names(self) -> list[str]:
        database = self._client[self._location.path]
        return list(database.list_collection_names(authorizedCollections=True))

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        from pymongo import errors

        where = str(self._location)
        try:
            yield
        except errors.OperationFailure as error:
            if error.code in (_UNAUTHORISED, _WRONG_PASSWORD):
                reason = "the login was denied. Check the user name, the password and authSource."
                raise LinkError(f"{where}: {reason}", Remedy.LOGIN) from None
            raise LinkError(f"{where}: the server refused a query (code {error.code}). Check its log.") from None
        except (errors.ConfigurationError, ValueError):  # their words can quote the password
            reason = "the address is not valid. Check its options, and percent-encode the password."
            raise LinkError(f"{where}: {reason}", Remedy.STOP) from None
        except errors.PyMongoError:
            raise LinkError(f"{where}: it does not answer. Check the host, the port and --via.") from None

    def copy_into(self, copy: CachedRun, inserted: Sequence[str], edited: Sequence[str], omit: Sequence[str]) -> None:
        """Documents of `inserted` collections travel once; the small `edited` ones are read whole."""
        with self._explaining():
            present = self._names()
            for name in (*inserted, *edited):
                file = f"{name}.json"
                if name not in present and file not in copy.manifest.files:
                    continue
                collection = self._client[self._location.path][name]
                with copy.editing() as manifest:
                    path = copy.path(file)
                    path.parent.mkdir(exist_ok=True)
                    projection = dict.fromkeys(omit, False)
                    if name in inserted:
                        changed = self._extend(copy, path, collection, projection)
                    else:
                        changed = _rewrite(path, _lines(collection.find({}, projection).sort("_id")))
                    if changed or file not in manifest.files:
                        manifest.entries[file] = entry = Entry(path.stat().st_size, time.time())
                        manifest.files[file] = CachedFile(entry.size, entry.mtime, appended=True)

    def _extend(self, copy: CachedRun, path: Path, collection: Any, projection: dict[str, bool]) -> bool:
        ids = self._held_ids(path)
        changed = False
        # Ids from several writers do not arrive in order, so a count finds latecomers as well as deletions.
        if ids and collection.count_documents({"_id": {"$lte": ids[-1]}}) != len(ids):
            lines = dict(zip(ids, path.read_text().splitlines(keepends=True), strict=True))
            ids = [found["_id"] for found in collection.find({}, ["_id"]).sort("_id")]
            if lines.keys() - set(ids) and path.name in copy.manifest.files:
                self._keep_attempt(copy, path.name)
            missing = [each for each in ids if each not in lines]
            for start in range(0, len(missing), _BATCH):
                for found in collection.find({"_id": {"$in": missing[start : start + _BATCH]}}, projection):
                    lines[found["_id"]] = _lines([found])
            ids = [each for each in ids if each in lines]
            changed = _rewrite(path, "".join(lines[each] for each in ids))
        with path.open("a") as file:
            for found in collection.find({"_id": {"$gt": ids[-1]}} if ids else {}, projection).sort("_id"):
                file.write(_lines([found]))
                ids.append(found["_id"])
                changed = True
        self._ids[path.name] = path.stat().st_size, ids
        return changed

    @staticmethod
    def _keep_attempt(copy: CachedRun, name: str) -> None:
        """One for all the collections that were emptied together."""
        if not copy.last_attempt_has(name):
            copy.keep_attempt()

    def _held_ids(self, path: Path) -> list[Any]:
        from bson import json_util

        size, ids = self._ids.pop(path.name, (None, []))
        if not path.exists() or path.stat().st_size == size:
            return ids if path.exists() else []
        with path.open("r+b") as file:
            whole = file.read().rpartition(b"\n")
            file.truncate(len(whole[0] + whole[1]))  # a killed program may have left half a line
        return [json_util.loads(json.dumps(json.loads(line)["_id"])) for line in whole[0].splitlines()]

    def close(self) -> None:
        if self._tunnel:
            self._tunnel.close()
        if self._sockets:
            self._sockets.cleanup()
        if self._client is not None:  # it says goodbye, which takes long if the server is gone
            threading.Thread(target=self._client.close, daemon=True).start()


def _lines(documents: Any) -> str:
    from bson import json_util

    return "".join(json_util.dumps(document) + "\n" for document in documents)


def _rewrite(path: Path, text: str) -> bool:
    if path.exists() and path.read_text() == text:
        return False
    with replacing(path) as part:
        part.write_text(text)
    return True
