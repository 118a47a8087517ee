"""Checks a server's key against the known_hosts files, for the paramiko transport.

paramiko's own check has no wildcards, revocations or certificate authorities.
"""

import hmac
import logging
import os
import time
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from contextlib import suppress

import paramiko
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from expmonitor.remote.failures import KEY_CHANGED, Remedy
from expmonitor.remote.ssh.config_files import HostSettings, matches

logger = logging.getLogger(__name__)

_CERTIFICATE = "-cert-v01@openssh.com"


def _hashed(name: str, salt: bytes) -> str:
    return f"|1|{b64encode(salt).decode()}|{b64encode(hmac.digest(salt, name.encode(), 'sha1')).decode()}"


def _names_host(patterns: str, name: str) -> bool:
    if patterns.startswith("|1|"):
        return patterns == _hashed(name, b64decode(patterns.split("|")[2]))
    return matches(name, patterns.lower().split(","))


class KnownHosts:
    """What the known_hosts files say about one host."""

    def __init__(self, settings: HostSettings) -> None:
        self._settings = settings
        self._name = self._bare_name = settings.get("hostkeyalias", settings["hostname"]).lower()
        if "hostkeyalias" not in settings and settings["port"] != "22":
            self._name = f"[{self._name}]:{settings['port']}"
        files = [*settings.paths("userknownhostsfile"), *settings.paths("globalknownhostsfile")]
        self._files = {path: path.read_text("utf-8-sig", "replace").split("\n") for path in files if path.is_file()}

    def _entries(self, marker: str = "", name: str = "") -> Iterator[tuple[bytes, str, str]]:
        """Yield the key, its type and its place for each line with this marker for the host, or for another name."""
        for path, lines in self._files.items():
            for number, words in enumerate(map(str.split, lines), 1):
                with suppress(ValueError, IndexError):  # ssh skips a damaged line too
                    its_marker, patterns, kind, key, *_ = words if words[0].startswith("@") else ["", *words]
                    if its_marker == marker and patterns[0] != "#" and _names_host(patterns, name or self._name):
                        yield b64decode(key), kind, f"line {number} of {path}"

    def _keys(self, marker: str = "", name: str = "") -> dict[bytes, str]:
        return {key: kind for key, kind, _ in self._entries(marker, name)}

    def _marked(self, marker: str) -> dict[bytes, str]:
        return self._keys(marker) | self._keys(marker, self._bare_name)

    def preferred(self, algorithms: list[str]) -> list[str]:
        """Order host key algorithms so that the server presents a key that can be checked, if it has one."""
        known = set((self._keys() or self._keys(name=self._bare_name)).values())
        plain = sorted(algorithms, key=lambda name: ("ssh-rsa" if name.startswith("rsa-") else name) not in known)
        certified = [name + _CERTIFICATE for name in plain if self._marked("@cert-authority")]
        return self._settings.allowed("HostKeyAlgorithms", certified + plain)

    def check(self, key: paramiko.PKey, ask: Callable[[str], str]) -> None:
        """Raise `LinkError` unless the key is known or certified, or is new and the user accepts it."""
        settings, blob, known = self._settings, key.asbytes(), self._keys()
        self._refuse_revoked(blob)
        if key.get_name() == "ssh-rsa" and key.get_bits() < int(settings.get("requiredrsasize", 1024)):
            raise settings.error("its host key is shorter than RequiredRSASize allows. Ask the site for a new key.")
        if self._is_certified(key) or blob in (known or self._keys(name=self._bare_name)):
            return
        if known:
            places = " and ".join(place for _, _, place in self._entries())
            raise settings.error(f"{KEY_CHANGED} delete {places}. (The new key of {self._name} is {key.fingerprint}.)")
        policy = settings.get("stricthostkeychecking", "ask").lower()
        if policy == "ask":
            question = (
                f"The host {self._name} is not known yet. Its {key.algorithm_name} key has the fingerprint\n"
                f"{key.fingerprint}\nCompare it with the one that the site publishes. Trust this key (yes/no)? "
            )
            if (answer := ask(question).strip()).lower() != "yes" and answer != key.fingerprint:
                raise settings.error(
                    "its host key was not accepted. Log in again to check its fingerprint.", Remedy.LOGIN
                )
        elif policy not in ("accept-new", "no", "off", "false"):
            reason = f"its host key {key.fingerprint} is not known, and StrictHostKeyChecking forbids adding it."
            raise settings.error(f"{reason} Add the site's key to known_hosts.", Remedy.LOGIN)
        self._remember(key)

    def _refuse_revoked(self, blob: bytes) -> None:
        if blob in self._marked("@revoked"):
            raise self._settings.error("its host key is revoked in known_hosts. Ask the site for its new key.")

    def _is_certified(self, key: paramiko.PKey) -> bool:
        """Return whether the key comes with a current host certificate for this name from a trusted authority."""
        if not key.public_blob:
            return False
        blob = key.public_blob.key_blob
        try:
            certificate = serialization.load_ssh_public_identity(
                key.public_blob.key_type.encode() + b" " + b64encode(blob)
            )
            assert isinstance(certificate, serialization.SSHCertificate)
            certificate.verify_cert_signature()
        except (ValueError, InvalidSignature, UnsupportedAlgorithm):
            return False
        text = certificate.signature_key().public_bytes(
            serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
        )
        self._refuse_revoked(authority := b64decode(text.split()[1]))
        algorithm = paramiko.Message(blob.rpartition(authority)[2][4:]).get_text()  # the signature follows its key
        return (
            authority in self._marked("@cert-authority")
            and bool(self._settings.allowed("CASignatureAlgorithms", [algorithm] * (algorithm != "ssh-rsa"), False))
            and certificate.type == serialization.SSHCertificateType.HOST
            and self._bare_name.encode() in certificate.valid_principals
            and certificate.valid_after <= time.time() < certificate.valid_before
            and not certificate.critical_options
        )

    def _remember(self, key: paramiko.PKey) -> None:
        name = _hashed(self._name, os.urandom(20)) if self._settings.is_on("hashknownhosts") else self._name
        for path in self._settings.paths("userknownhostsfile")[:1]:
            if path.as_posix() == "/dev/null":  # which Windows would create as a file
                return
            try:
                path.parent.mkdir(0o700, parents=True, exist_ok=True)
                lacks_line_end = path.exists() and path.read_bytes()[-1:] not in (b"", b"\n")
                with path.open("ab") as file:
                    file.write(b"\n" * lacks_line_end + f"{name} {key.get_name()} {key.get_base64()}\n".encode())
            except OSError as error:
                logger.warning("%s: its host key cannot be saved in %s: %s", self._name, path, error.strerror)
