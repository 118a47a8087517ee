"""A server's words that want no answer, such as a device code. They reach the user the way a prompt does."""

import threading
from collections.abc import Callable

_ENDING = "\n\nWaiting for the server to let you in…"
_current: dict[object, tuple[str, str]] = {}


def is_notice(prompt: str) -> bool:
    return prompt.endswith(_ENDING)


def is_current(host: str, prompt: str) -> bool:
    """Whether a login still waits on this notice."""
    return (host, prompt) in list(_current.values())


class LoginNotice:
    """One login's. It asks from a thread of its own, since the login must go on while a dialog is open."""

    def __init__(self, host: str, cancel: Callable[[], None]) -> None:
        self._host, self._cancel = host, cancel

    def show(self, words: str, ask: Callable[[str, str], str | None]) -> None:
        host, prompt = self._host, words + _ENDING

        def wait_for_user() -> None:
            if ask(host, prompt) is None and _current.get(self) == (host, prompt):
                self._cancel()

        if _current.get(self) != (host, prompt):
            _current[self] = host, prompt
            threading.Thread(target=wait_for_user, name="login notice", daemon=True).start()

    def close(self) -> None:
        """Withdraws what is shown."""
        _current.pop(self, None)
