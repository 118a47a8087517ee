"""The user's alert settings, and the delivery of alerts to Apprise addresses and a local command.

Addresses and commands can hold secrets, so no message or log line quotes them, or a library's error about them.
"""

import json
import logging
import re
import subprocess
import threading
import zlib
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import msgspec

from expmonitor.model.errors import MonitorError
from expmonitor.model.files import replacing
from expmonitor.model.system import config_folder
from expmonitor.monitor.notifications import Notification

if TYPE_CHECKING:
    from apprise import NotifyBase

FIRST_RETRY, LAST_RETRY = 1.0, 300.0  # The wait doubles from the first to the last.
_TIMEOUT_SECONDS = 30.0  # Apprise's own is so short that a slow service would receive a message again and again.
_PLAIN_SERVICES = ("JSON", "XML", "Form", "E-Mail")  # These have no mentions.
_MARKDOWN_SERVICES = ("Discord", "Mattermost")  # These render Markdown in what Apprise sends as plain text.


class AlertSettings(msgspec.Struct, frozen=True):
    """Where alerts go, and for which events."""

    addresses: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()
    filters: tuple[str, ...] = ()
    muted: tuple[str, ...] = ()  # the kinds of event that are not announced
    version: Literal[1] = 1

    def __repr__(self) -> str:
        return "<AlertSettings>"


def settings_path() -> Path:
    """Return the path of the user's private alert settings."""
    return config_folder() / "alerts.json"


def load_settings() -> AlertSettings:
    """Return the saved settings, or raise MonitorError if they cannot be read."""
    try:
        return msgspec.convert(json.loads(settings_path().read_bytes()), AlertSettings)
    except FileNotFoundError:
        return AlertSettings()
    except (OSError, ValueError, msgspec.ValidationError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is damaged, or from a later version"
        raise MonitorError(f"{settings_path()} cannot be read ({cause}). Repair it or delete it.") from None


def save_settings(settings: AlertSettings) -> None:
    """Save the settings in a file that only the user can read."""
    try:
        settings_path().parent.mkdir(0o700, parents=True, exist_ok=True)
        with replacing(settings_path()) as part:
            part.touch(0o600)
            part.write_text(json.dumps(msgspec.to_builtins(settings), indent=1), "utf-8")
    except OSError as error:
        raise MonitorError(f"{settings_path()} cannot be written ({error.strerror}). Check its folder.") from None


def service_at(address: str) -> "NotifyBase":
    """Return Apprise's service for an address, or raise MonitorError if it is not valid."""
    import apprise

    for name in ("apprise", "urllib3", "requests", "requests_oauthlib", "oauthlib"):
        logging.getLogger(name).propagate = False
    try:
        service = apprise.Apprise.instantiate(address, apprise.AppriseAsset(async_mode=False))
    except ValueError:
        service = None
    if service is None or not 0 <= (service.port or 0) < 65536:
        raise MonitorError("this is not a valid Apprise address. Write one such as ntfys://HOST/TOPIC")
    for option, timeout in (("cto=", "socket_connect_timeout"), ("rto=", "socket_read_timeout")):
        if option not in address:
            setattr(service, timeout, _TIMEOUT_SECONDS)
    return service


def checked(settings: AlertSettings, where: str) -> AlertSettings:
    """Return the settings, or raise MonitorError for an invalid address. The message begins with `where`."""
    for number, address in enumerate(settings.addresses, 1):
        try:
            service_at(address)
        except MonitorError as error:
            raise MonitorError(f"{where} {number}: {error}.") from None
    return settings


def _inert(text: str, service_name: str) -> str:
    """Return text in which a chat service finds no mention, tag or disguised link."""
    if service_name in _MARKDOWN_SERVICES:
        text = re.sub(r"[\\*_~`|\[\]]", r"\\\g<0>", text)
    if service_name not in _PLAIN_SERVICES:
        text = re.sub(r"@|\](?=\()", "\\g<0>\N{ZERO WIDTH SPACE}", re.sub(r"<(?=[@!#/:a-zA-Z])", "‹", text))
    return text


def _send(address: str, notification: Notification) -> None:
    import apprise

    service, warnings = service_at(address), list[str]()
    name = str(service.service_name)
    text, title = _inert(notification.text or notification.title, name), _inert(notification.title, name)
    sender = apprise.Apprise(service)
    if not sender.notify(text, title, body_format="text", log_callback=lambda entry, _: warnings.append(entry.message)):
        status = re.search(r"error=(\d{3})\b", " ".join(warnings))
        cause = f"answered with status {status[1]}" if status else "did not answer, or refused the message"
        raise MonitorError(f"the {name} service {cause}")


def _run(command: str, notification: Notification) -> None:
    alert = json.dumps(msgspec.to_builtins(notification)).encode() + b"\n"
    try:
        ended = subprocess.run(command, shell=True, input=alert, stdout=subprocess.DEVNULL, timeout=_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        raise MonitorError(f"it did not end within {_TIMEOUT_SECONDS:.0f} s") from None
    if ended.returncode:
        raise MonitorError(f"it exited with status {ended.returncode}")


class Destination(NamedTuple):
    """A place to send alerts to."""

    key: str  # It tells destinations apart in the cache, and is too short to reveal one.
    name: str
    send: Callable[[Notification], object]
    tries: int = 1

    def attempt(self, notification: Notification) -> str:
        """Send a notification once, and return the failure as a sentence, or "" on success."""
        try:
            self.send(notification)
        except Exception as error:  # Another library's error may quote the address.
            cause = error if isinstance(error, MonitorError) else type(error).__name__
            return f"An alert could not be sent to {self.name}: {cause}."
        return ""


def destinations(settings: AlertSettings) -> list[Destination]:
    """Return a destination for each address and command."""
    kinds = ("address", settings.addresses, _send, 20), ("command", settings.commands, _run, 3)
    return [
        Destination(f"{zlib.crc32(ascii(text).encode()) >> 8:06x}", f"{noun} {number}", partial(send, text), tries)
        for noun, texts, send, tries in kinds
        for number, text in enumerate(dict.fromkeys(texts), 1)
    ]


class Outbox:
    """Sends one destination's notifications in order on a thread of its own, and retries those that fail."""

    def __init__(self, destination: Destination, report: Callable[[str], object]) -> None:
        self.destination, self._report = destination, report
        self.waiting: deque[Notification] = deque()
        self.closing = threading.Event()  # Once it is set, the thread ends at the first failure.
        self.thread: threading.Thread | None = None
        self._lock = threading.Lock()

    def put(self, notification: Notification) -> None:
        """Queue a notification, without waiting for it to be sent."""
        with self._lock:
            self.waiting.append(notification)
            if self.thread is None:
                self.thread = threading.Thread(target=self._work, name="expmonitor alerts", daemon=True)
                self.thread.start()

    def _work(self) -> None:
        failures = 0
        while True:
            if problem := self.destination.attempt(self.waiting[0]):
                failures += 1
                if failures == 1:
                    self._report(f"{problem} It will be tried again.")
                if failures < self.destination.tries:
                    if self.closing.is_set():
                        return
                    self.closing.wait(min(FIRST_RETRY * 2 ** (failures - 1), LAST_RETRY))
                    continue
                self._report(f"{problem} It was dropped after {failures} tries. Check the alert settings.")
            with self._lock:
                self.waiting.popleft()
                failures = 0
                if not self.waiting:
                    self.thread = None
                    return
