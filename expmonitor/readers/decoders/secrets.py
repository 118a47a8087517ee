"""Keeps tokens and passwords out of parameters, which end up in shared tables and figures."""

from __future__ import annotations

import re
from typing import Any

_SECRET = re.compile(
    r"(?i)(pass(word|wd|phrase)|secret|credentials?|authorization|(api|access|secret|private|auth|wandb)[_-]?key)$"
)
_TOKEN = re.compile(r"(?i)token$")
_OF_A_VOCABULARY = re.compile(r"(?i)(bos|eos|eot|pad|unk|sep|cls|mask|start|end|stop|image|special|placeholder)_token$")
_IN_TEXT = re.compile(r"(?<=://)[^/\s:@]*:[^/\s@]+(?=@)|\b(hf_|ghp_|sk-)[A-Za-z0-9]{30,}")


def without_secrets(params: dict[str, Any]) -> dict[str, Any]:
    return {key: _cleaned(value) for key, value in params.items() if not _is_secret(key, value)}


def _is_secret(key: str, value: Any) -> bool:
    if _TOKEN.search(key):  # a number or a switch, such as loss_per_token, is a setting
        return isinstance(value, str) and not _OF_A_VOCABULARY.search(key)
    return bool(_SECRET.search(key))


def _cleaned(value: Any) -> Any:
    if isinstance(value, dict):
        return without_secrets(value)
    if isinstance(value, list):
        return list(map(_cleaned, value))
    return _IN_TEXT.sub("***", value) if isinstance(value, str) else value
