"""A read-only connection to a MongoDB database, directly or through an SSH tunnel."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from expmonitor.model.location import Location, parse_location
from expmonitor.remote.failures import NEEDS_USER, LinkError, Remedy
from expmonitor.remote.ssh.prompts import Ask
from expmonitor.remote.ssh.transports import SshClient
from expmonitor.remote.ssh.tunnel import Tunnel

_TIMEOUT_MS = 10_000
_UNAUTHORISED, _WRONG_PASSWORD = 13, 18
# pymongo reports these causes only in messages, which can quote the password and are never shown. The first match wins.
_REASONS = (
    (
        "wire version .* requires at least",
        "the server is too old for this pymongo. Install an older pymongo, or open a dump made by mongoexport.",
    ),
    ("requires wire version", "the server is too new for this pymongo. Update it with: pip install -U pymongo"),
    (
        "(Hostname|IP address) mismatch|doesn't match|(DNS|IPAddress)Mismatch|does not contain any .subjectAltName",
        "its TLS certificate is for another name. Write the host as the certificate does.",
    ),
    ("certificate has expired", "its TLS certificate has expired. Ask the site to renew it."),
    (
        "(?i)certificate.verify.failed",
        "its TLS certificate is not trusted. Name the authority that signed it with ?tlsCAFile=FILE.",
    ),
    (
        "(?i)alert.(certificate.required|unknown.ca|bad.certificate)",
        "it wants a client certificate that it trusts. Name one with ?tlsCertificateKeyFile=FILE.",
    ),
)


class Database:
    """A connection to one database. Only one thread may use it, but any thread may call `close`."""

    def __init__(self, location: Location, ssh: SshClient) -> None:
        self._location, self._ssh = location, ssh
        self._client: Any = None
        self._tunnel: Tunnel | None = None
        self.prompted = False

    def open(self, ask: Ask | None) -> None:
        """Connect and log in, calling `ask` for missing credentials. Raise LinkError on failure."""
        try:
            from pymongo.errors import OperationFailure
        except ImportError:
            raise LinkError(
                f"{self._location}: MongoDB needs pymongo. Install it with: pip install pymongo", Remedy.STOP
            ) from None
        parts = urlsplit(self._location.uri or str(self._location))
        options: dict[str, Any] = {"serverSelectionTimeoutMS": _TIMEOUT_MS, "socketTimeoutMS": 2 * _TIMEOUT_MS}
        given = {name.lower(): value for name, value in parse_qsl(parts.query)}
        if self._location.via:
            user = "".join(parts.netloc.rpartition("@")[:2])
            parts = parts._replace(netloc=user + self._open_tunnel(ask))
            options["directConnection"] = True
        with self.translating_errors(), self._reading_certificates():
            # A saved location has its options, but not the secrets that they call for.
            key = given.get("tlscertificatekeyfile")
            if key and "tlscertificatekeyfilepassword" not in given and b"ENCRYPTED" in Path(key).read_bytes():
                options["tlsCertificateKeyFilePassword"] = self._ask(ask, f"Passphrase for {key}: ")
            mechanism = given.get("authmechanism", "")
            if not parts.username and re.match("SCRAM|PLAIN|GSSAPI|DEFAULT", mechanism):
                options |= self._credentials(ask, mechanism)
            try:
                self._connect(parts.geturl(), options)
            except OperationFailure as error:
                if error.code != _UNAUTHORISED or parts.username or mechanism or not ask:
                    raise
                self._client.close()
                self._connect(parts.geturl(), options | self._credentials(ask, mechanism))

    def _ask(self, ask: Ask | None, prompt: str) -> str:
        self.prompted = True
        if not (answer := ask and ask(str(self._location), prompt)):
            raise LinkError(f"{self._location}: {NEEDS_USER}", Remedy.LOGIN)
        return answer

    def _credentials(self, ask: Ask | None, mechanism: str) -> dict[str, str]:
        name = {"username": self._ask(ask, "User name: ")}
        return name if mechanism == "GSSAPI" else name | {"password": self._ask(ask, "Password: ")}

    def _connect(self, uri: str, options: dict[str, Any]) -> None:
        from pymongo import MongoClient

        # Without retryReads a stalled link is noticed after one time-out; the next poll tries again.
        self._client = MongoClient(uri, connect=False, retryReads=False, **options)
        if self._tunnel and (context := self._client.options.pool_options._ssl_context):
            _set_server_name(context, urlsplit(f"//{self._location.host}").hostname)
        self.collection_names()

    def _open_tunnel(self, ask: Ask | None) -> str:
        via, target = self._location.via, self._location.host
        tunnel = self._tunnel = Tunnel(self._ssh.new_login(parse_location(via if "://" in via else f"{via}:")))
        try:
            tunnel.open(target + ("" if re.search(r":\d+$", target) else ":27017"), ask)
        finally:
            self.prompted = tunnel.stream.prompted
        return tunnel.address

    def collection_names(self) -> list[str]:
        """Return the names of the collections that the user may read."""
        database = self._client[self._location.path]
        return list(database.list_collection_names(authorizedCollections=True))

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        """Turn pymongo's errors into LinkErrors that give a remedy and never quote the password."""
        from pymongo import errors

        where = str(self._location)
        try:
            yield
        except errors.OperationFailure as error:
            if error.code in (_UNAUTHORISED, _WRONG_PASSWORD):
                reason = "the login was denied. Check the user name, the password and authSource."
                raise LinkError(f"{where}: {reason}", Remedy.LOGIN) from None
            raise LinkError(f"{where}: the server refused a query (code {error.code}). Check its log.") from None
        except (errors.PyMongoError, ValueError) as error:
            raise _failure(where, error) from None

    @contextmanager
    def _reading_certificates(self) -> Iterator[None]:
        from pymongo import ssl_support

        try:
            yield
        # pyOpenSSL's errors are not OSErrors. Older versions of pymongo call their class SSLError.
        except (OSError, getattr(ssl_support, "PYSSLError", ssl_support.SSLError)):
            reason = "a TLS file cannot be read. Check tlsCAFile, tlsCertificateKeyFile and its passphrase."
            raise LinkError(f"{self._location}: {reason}", Remedy.STOP) from None

    def collection(self, name: str) -> Any:
        """Return the pymongo collection of this name. Use it inside `translating_errors`."""
        return self._client[self._location.path][name]

    def close(self) -> None:
        """Close the tunnel and the connection without waiting for the server."""
        if self._tunnel:
            self._tunnel.close()
        if self._client is not None:  # Closing contacts the server, which takes long if it is unreachable.
            threading.Thread(target=self._client.close, daemon=True).start()


def _set_server_name(context: Any, name: str | None) -> None:
    """Make a TLS context check certificates against `name`. pymongo would use the tunnel's address, and has no option.

    The method is replaced through a subclass, because the context that pymongo uses with pyOpenSSL has `__slots__`.
    """
    base, wrap = type(context), context.wrap_socket

    def wrap_socket(_: Any, link: Any, **options: Any) -> Any:
        return wrap(link, **options | {"server_hostname": name})

    context.__class__ = type(base.__name__, (base,), {"__slots__": (), "wrap_socket": wrap_socket})


def _failure(where: str, error: Exception) -> LinkError:
    from pymongo.errors import ConfigurationError

    for pattern, reason in _REASONS:
        if re.search(pattern, str(error)):
            return LinkError(f"{where}: {reason}", Remedy.STOP)
    if isinstance(error, ConfigurationError | ValueError):
        reason = "the address is not valid. Check its options, and percent-encode the password."
        return LinkError(f"{where}: {reason}", Remedy.STOP)
    if re.search("SSL handshake failed|connection closed|reset by peer", str(error)):
        reason = "it closed the connection. Check the port and --via, and whether the server wants ?tls=true."
        return LinkError(f"{where}: {reason}")
    return LinkError(f"{where}: it does not answer. Check the host, the port and --via.")
