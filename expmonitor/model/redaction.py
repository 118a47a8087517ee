"""The rules that keep passwords and tokens out of everything that is shown or exported.

A value is a secret either because of its name (`hub_token`) or because of its shape (`ghp_…`). Runs are untrusted, so
every pattern here takes linear time: a repetition is possessive or bounded, or its match is consumed.
"""

import re
from collections.abc import Mapping, Sequence
from enum import IntEnum
from functools import lru_cache
from typing import Any

from expmonitor.model.runtime import lazy_regex

MASK = "***"
_SAMPLE = 200  # characters of a value that decide whether it is a secret
_LONGEST_CACHED = 500  # characters


class _Risk(IntEnum):
    """Which of the values under a name are secrets."""

    NONE = 0
    RANDOM = 1  # only text that looks random, since `key` also names a column
    TEXT = 2  # any text, but no number: `loss_per_token` is a setting
    ANY = 3


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_WORD = lazy_regex(r"[A-Z]++(?![a-z])|[A-Z]?[a-z]++|[A-Z]")
_ACRONYM_END = lazy_regex(r"(?<=[A-Z])(?=[A-Z][a-z])")
_SECRET_WORD = lazy_regex(
    r"(?:pass(?:word|wd|phrase|code)|secret|credential|authorization|(?:api|access|secret|private|auth|wandb)key)s?$"
    r"|^creds$"
)
# What may follow a secret's name, as in HF_TOKEN_WRITE.
_VARIANTS = _words("value val str string text b v prod production dev test staging read write old new base backup")
# What makes a name describe a secret rather than hold one, as in password_file.
_DESCRIPTIONS = _words(
    "file filename path dir env var variable name names type kind mode method format length len size policy provider "
    "source field column col prompt dataset model loss"
)
_SERVICES = _words(
    "api access secret private auth app application account license licence subscription master admin signing "
    "encryption service client consumer ssh sas storage wandb openai anthropic claude gemini google gcp azure aws "
    "hf huggingface hub comet neptune clearml mlflow kaggle github gitlab slack cohere mistral groq together "
    "openrouter deepseek replicate roboflow pinecone langsmith langchain stripe sendgrid bearer refresh bot"
)
_LOGINS = _words("db database mysql postgres pg mongo mongodb redis smtp mail email ftp sftp proxy user root login")
_OF_A_VOCABULARY = _words(
    "bos eos eot eod eoi boi eol eom pad padding unk unknown oov sep cls mask start end stop image img video audio "
    "vision special placeholder blank space delimiter sentinel prefix suffix middle class instance initializer "
    "modifier trigger per first last next think"
)
_OF_A_LOOKUP = _words(
    "sort cache metric monitor label target input output image text data group primary foreign partition index id "
    "run job hash commit public pub column feature state model config dataset object rng prng"
)
_VOCABULARY_ITEM = lazy_regex(r"<.*>|\[[A-Za-z_]+\]")
_NUMBER = lazy_regex(r"[-+]?(?:\d++(?:\.\d*+)?|\.\d++)(?:[eE][-+]?\d++)?(?:[mun]?s|%)?")
_NO_VALUE = _words("true false none null nan")
_RANDOM = lazy_regex(r"[A-Za-z0-9+]{16,}")

_SHAPES = lazy_regex(
    r"(?<![A-Za-z0-9])(?:"
    r"(?:hf_|api_org_|gh[pousr]_|npm_|gsk_|r8_|xai-|pplx-|sk-|[sr]k_live_|[sr]k_test_)[A-Za-z0-9]{20}[\w-]*+"
    r"|(?:sk-(?:proj|ant|svcacct|admin|or|lf|None)-|github_pat_|glpat-|wandb_v1_|nvapi-|pypi-Ag|dckr_pat_|lsv2_"
    r"|xox[abeprs]-|xapp-|ya29\.)[\w-]{16}[\w.-]*+"
    r"|A[KS]IA[A-Z0-9]{16}\b|AIza[\w-]{30,}+|dapi[0-9a-f]{32}|\d{8,10}:AA[\w-]{30,}+"
    r"|(?<![_-])eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+"
    r")"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?s:.*?)(?:-----END [A-Z ]{1,40}-----|\Z)"
)
# Each match is some context, which stays, and then a secret.
_AFTER_CONTEXT = lazy_regex(
    r"(://)(?:[^\s/:\[]{0,128}+:(?:[^\s/\"']{1,256}(?=@)|(?![/\d])[^\s@\"',]{1,256}+(?=@))|[\w.%~+-]{20,256}+(?=@))"
    r"|(hooks\.slack\.com/(?:services|workflows|triggers)/|discord(?:app)?\.com/api/webhooks/|\.telegram\.org/bot)"
    r"[\w/:-]++"
    r"|([?&;](?i:(?:[\w-]{0,20}?[_-])?(?:sig|signature|token)|auth|key(?==[\w%-]{16}))=)[^\s&#\"'<>]++"
    r"|(\b[Bb]earer )(?=[\w.~+/=-]{16}|[A-Za-z]{0,15}\d)[\w.~+/=-]++"
    r"|(\blogin (?:--relogin )?)(?:local-)?[0-9a-f]{40}\b"
    r"|((?<!\S)(?:-u|--user)[ =][\"']?[A-Za-z][\w.@-]{0,64}+:)(?!//)[^\s\"']++"
    r"|(\b(?:sshpass|mysql|mysqldump|login) (?:[^\s|;&]{1,100}+ ){0,6}?-p ?)[^\s-]\S*+"
    r"|(\b(?i:password|passphrase) (?:is )?)(?:'[^'\n]{1,200}+'|\"[^\"\n]{1,200}+\"|(?=[A-Za-z]{1,40}+\d)\S++)"
)
_ASSIGNMENT = lazy_regex(
    r"(?<![\w.-])(?:(--[\w.-]++)(?:[ \t]++(?![-=])|[\"'], ?(?=[\"'][^-]))"
    r"|([\w.-]++)(?:\\?[\"']\]?)?[ \t]*+(?:=(?!=)|:(?!:))(?:[ \t](?![\w.-]{1,100}+=)[ \t]*+)?)"
)
# An unquoted value ends at a space, or where the next of several assignments begins.
_VALUE = lazy_regex(
    r"""[bru]?(?P<quote>\\?["'])(?P<quoted>(?:(?!(?P=quote))(?:\\.|.))*+)"""
    r"""|(?:(?:Bearer|Basic|Token|token) )?(?:(?![,;&](?:[\w.-]{1,100}+=|\s|$)|["')\]}]{1,8}+(?:[\s,;]|$))\S)++"""
)
_BRACKET = lazy_regex(r"[\[\]{}\n]")
_OPTION = lazy_regex(r"--?[\w.-]++")
# Text can hold a secret under a name only if it has one of these. Looking for them is much faster than parsing.
_NAME_HINT = lazy_regex(r"pass|pw|secret|token|key|cred|auth|cookie|jwt|_pat")
_CONTEXT_HINT = lazy_regex(r"://|\.com/|\.org/|[?&;]|bearer|login|-u|-p|pass")


def _risk_of_words(words: Sequence[str], is_upper: bool) -> _Risk:
    last, before = words[-1], words[-2] if len(words) > 1 else ""
    if _SECRET_WORD.search(last) or (last in ("key", "keys", "token") and before in _SERVICES):
        return _Risk.ANY
    if last in ("pass", "pwd", "pw", "pat") and (before in _LOGINS or before in _SERVICES):
        return _Risk.ANY
    if last.endswith("token"):
        return _Risk.NONE if (last.removesuffix("token") or before) in _OF_A_VOCABULARY else _Risk.TEXT
    if last in ("key", "keys") and before not in _OF_A_LOOKUP:
        return _Risk.TEXT if is_upper and last == "key" else _Risk.RANDOM
    if last in ("pwd", "auth", "cookie", "cookies", "jwt") or (last, before) == ("pass", ""):
        return _Risk.TEXT
    return _Risk.TEXT if last == "tokens" and before in _SERVICES else _Risk.NONE


def _risk_of_part(part: str) -> _Risk:
    """Classify one level of a nested name."""
    words = [word.lower() for word in _WORD.findall(_ACRONYM_END.sub(" ", part))]
    if not words or words[-1] in _DESCRIPTIONS:
        return _Risk.NONE
    while len(words) > 1 and words[-1] in _VARIANTS:
        words.pop()
    if risk := _risk_of_words(words, part.isupper()):
        return risk
    is_qualified = any(_risk_of_words(words[max(0, end - 2) : end], False) == _Risk.ANY for end in range(1, len(words)))
    return _Risk.TEXT if is_qualified else _Risk.NONE  # such as api_key_openai


@lru_cache(maxsize=20_000)
def _risk(name: str) -> _Risk:
    """Classify a name whose levels are joined by slashes or dots. All that is below a secret name is secret."""
    if not _NAME_HINT.search(name.lower()) or name in ("PWD", "OLDPWD"):
        return _Risk.NONE
    parts = re.split(r"[/.]", name)
    risks = list(map(_risk_of_part, parts))
    if parts[-1].lower() in ("key", "keys"):  # wandb.key is wandb_key
        risks[-1] = _risk_of_part("_".join(parts[-2:]))
    if name.endswith(("/PWD", ".PWD")):
        risks.pop()
    # A section such as `auth` or `token` also holds ordinary settings, such as its type.
    if parts[-1].lower() in _DESCRIPTIONS and _Risk.ANY not in risks:
        return _Risk.NONE
    return max(risks, default=_Risk.NONE)


def _is_secret_text(risk: _Risk, text: str) -> bool:
    text = text[:_SAMPLE]
    if not text or text.lower() in _NO_VALUE:
        return False
    if risk == _Risk.RANDOM:
        return any(not (run.isalpha() or run.isdigit()) or len(run) >= 32 for run in _RANDOM.findall(text))
    if risk == _Risk.TEXT:
        return not (_NUMBER.fullmatch(text) or _VOCABULARY_ITEM.fullmatch(text))
    return risk == _Risk.ANY


def _holds_secret(risk: _Risk, value: Any) -> bool:
    if isinstance(value, str):
        return _is_secret_text(risk, value)
    if isinstance(value, dict | list | tuple):
        return any(_holds_secret(risk, item) for item in (value.values() if isinstance(value, dict) else value))
    return risk == _Risk.ANY and value is not None and not isinstance(value, bool)


def is_secret(name: object, value: Any) -> bool:
    """Return whether the name makes this value a secret."""
    return isinstance(name, str) and bool(risk := _risk(name)) and _holds_secret(risk, value)


def _closing_bracket(text: str, start: int) -> int:
    """Return the end of the list or mapping that opens at `start`, or else the end of its line."""
    depth = 0
    for found in _BRACKET.finditer(text, start):
        if found[0] == "\n":
            return found.start()
        depth += 1 if found[0] in "[{" else -1
        if not depth:
            return found.end()
    return len(text)


def _secret_span(text: str, start: int, risk: _Risk) -> tuple[int, int] | None:
    """Return the span of the value at `start`, if it is a secret. Only a secret is scanned to its end."""
    sample = text[start : start + _SAMPLE]
    if sample.startswith((f"{MASK}&", f"{MASK}#")):  # a URL's parameter, which is masked already
        return None
    if sample.startswith(("[", "{")):
        inside = sample[: _closing_bracket(sample, 0)]
        is_plain = risk < _Risk.ANY and not re.search("[A-Za-z]", inside)
        return None if is_plain or not _is_secret_text(risk, inside) else (start, _closing_bracket(text, start))
    if not (found := _VALUE.match(sample)):
        return None
    group = "quoted" if found["quote"] else 0
    if not _is_secret_text(risk, found[group]):
        return None
    whole = _VALUE.match(text, start)
    return whole.span(group) if whole else None


def _mask_assignments(text: str) -> str:
    """Mask the values in `name=value`, `name: value` and `--name value` where the name is that of a secret."""
    pieces, copied, at = [], 0, 0
    while found := _ASSIGNMENT.search(text, at):
        at = found.end()
        risk = _risk((found[1] or found[2])[-_SAMPLE:])
        if risk and (span := _secret_span(text, at, risk)):
            pieces += [text[copied : span[0]], MASK]
            copied = at = span[1]
    return "".join([*pieces, text[copied:]])


def _redact_line(line: str) -> str:
    lowered = line.lower()
    if _CONTEXT_HINT.search(lowered):
        line = _AFTER_CONTEXT.sub(lambda found: found[found.lastindex or 0] + MASK, line)
    return _mask_assignments(line) if _NAME_HINT.search(lowered) else line


def _redact(text: str) -> str:
    text = _SHAPES.sub(lambda found: MASK + "\n" * found[0].count("\n"), text)
    return "\n".join(map(_redact_line, text.split("\n")))


_redact_cached = lru_cache(maxsize=50_000)(_redact)  # the runs of a sweep share most of their values


def redact_text(text: str) -> str:
    """Return the text with each secret in it replaced by `MASK`. The number of lines stays the same."""
    return _redact_cached(text) if len(text) <= _LONGEST_CACHED else _redact(text)


def _redact_items(items: Sequence[Any]) -> list[Any]:
    """Redact a list, in which an option such as `--password` may be followed by its value."""
    redacted, before = [], None
    for item in items:
        is_value = isinstance(before, str) and _OPTION.fullmatch(before) and not str(item).startswith("--")
        redacted.append(MASK if is_value and is_secret(before, item) else redact_value(item))
        before = item
    return redacted


def redact_value(value: Any, section: str = "") -> Any:
    """Return a value of any type without the secrets in it. `section` is the name under which a dict is nested."""
    if isinstance(value, str):
        return redact_text(value)
    if isinstance(value, dict):
        # Kubernetes and others list variables as {"name": "HF_TOKEN", "value": "…"}.
        if is_secret(value.get("name") or value.get("key"), value.get("value")):
            value = value | {"value": MASK}
        return without_secrets(value, section)
    if isinstance(value, list | tuple):
        return _redact_items(value) if isinstance(value, list) else tuple(_redact_items(value))
    return value


def without_secrets(params: Mapping[str, Any], section: str = "") -> dict[str, Any]:
    """Return the parameters without those that are named like a secret, and with the secrets in the others masked."""
    kept, prefix = {}, f"{section}/" if section else ""
    for key, value in params.items():
        name = prefix + key if isinstance(key, str) else section
        if not is_secret(name, value):
            kept[key] = value if isinstance(value, int | float) else redact_value(value, name)
    return kept
