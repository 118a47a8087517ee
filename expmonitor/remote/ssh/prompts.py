"""The questions and messages that a login has for the user, whichever transport makes it."""

import getpass
import os
import re
import subprocess
import sys
import threading
from collections.abc import Callable

from expmonitor.remote.failures import LinkError, Remedy

Ask = Callable[[str, str], str | None]  # (host, prompt) -> the answer, or None to cancel


def is_confirmation(prompt: str) -> bool:
    """Return whether a prompt asks for yes or no. Only its last line counts, since instructions may come first."""
    return bool(re.search(r"(\(yes/no|'yes', 'no').*$", prompt.rstrip()))


def is_secret(prompt: str) -> bool:
    """Return whether the answer to a prompt must be hidden as it is typed."""
    return not (is_confirmation(prompt) or prompt.startswith("User name") and "\n" not in prompt)


def printable(text: str) -> str:
    """Replace the control characters in a server's text, so that it cannot control a terminal."""
    return re.sub(r"[^\n\S]|[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", text)


def ask_on_terminal(host: str, prompt: str) -> str | None:
    """Prompt the user as ssh would: on the terminal, or else through the user's own SSH_ASKPASS."""
    if is_notice(prompt):
        print(f"{host}: {printable(prompt)}", file=sys.stderr, flush=True)
        return ""
    helper = os.environ.get("SSH_ASKPASS")
    if helper and (os.environ.get("SSH_ASKPASS_REQUIRE") in ("force", "prefer") or not os.isatty(0)):
        asked = subprocess.run([helper, prompt], stdout=subprocess.PIPE, text=True, check=False)
        return asked.stdout.rstrip("\n") if asked.returncode == 0 else None
    if not (os.isatty(0) or os.isatty(2) or "ipykernel" in sys.modules):
        raise LinkError(
            f"{host}: the login asks “{prompt.strip()}”, and there is no terminal to ask on. "
            "Run this in a terminal, or use a key or an open ControlMaster.",
            Remedy.LOGIN,
        )
    prompt = printable(prompt)
    try:
        if is_secret(prompt):
            return getpass.getpass(prompt)
        print(prompt, end="", file=sys.stderr, flush=True)
        return input()
    except EOFError:
        return None


_NOTICE_SUFFIX = "\n\nWaiting for the server to let you in…"
_current: dict[object, tuple[str, str]] = {}


def is_notice(prompt: str) -> bool:
    """Return whether a prompt is only a message to show, which needs no answer."""
    return prompt.endswith(_NOTICE_SUFFIX)


def is_current(host: str, prompt: str) -> bool:
    """Return whether a login is still waiting on this notice."""
    return (host, prompt) in list(_current.values())


class LoginNotice:
    """Shows one login's messages through `ask`, on a separate thread so that the login continues meanwhile."""

    def __init__(self, host: str, cancel: Callable[[], None]) -> None:
        self._host, self._cancel = host, cancel

    def show(self, message: str, ask: Ask) -> None:
        host, prompt = self._host, message + _NOTICE_SUFFIX

        def wait_for_user() -> None:
            if ask(host, prompt) is None and _current.get(self) == (host, prompt):
                self._cancel()

        if _current.get(self) != (host, prompt):
            _current[self] = host, prompt
            threading.Thread(target=wait_for_user, name="login notice", daemon=True).start()

    def close(self) -> None:
        """Withdraw the message that is shown."""
        _current.pop(self, None)
