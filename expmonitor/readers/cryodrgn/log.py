"""The parser of cryoDRGN's run.log: each start with its options, the losses of each epoch, and the end."""

import ast
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from expmonitor.plugin import Curve

COMMAND = re.compile(r"cryodrgn(?: +|/commands/)(train_(?:vae|nn|dec)|abinit(?:_het|_homo)?(?:_old)?)(?:\.py)?(?:\s|$)")
_LONGEST_LINE = 20_000
# The line prefixes of a saved console log and of version 1.
_PREFIX = re.compile(r"\([A-Z]+\) \([^)]*\) \([^)]*\) +|\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\s+")
_VERSION = re.compile(r"cryoDRGN (\d\S*)")
_OPTION = re.compile(r"""\b(\w+)=('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\[[^\]]*\]|\([^)]*\)|<[^>]*>|[^,)]*)""")
_BATCH = re.compile(r"# \[Train Epoch: (\d{1,9})/(\d{1,9})\] \[(\d{1,12})/(\d{1,12}) (\w+)\]")
_EPOCH = re.compile(r"# =====> (?:\w+ )?Epoch: (\d{1,9}) ")
_DURATION = re.compile(r"[Ff]inished in (?:(\d{1,6}) days?, )?(\d\d?):(\d\d):(\d\d(?:\.\d+)?)")
_NUMBER = r" = ([-+]?(?:nan|inf|\d+\.?\d*(?:e[-+]?\d+)?))"
_LOSSES = {
    "gen_loss": re.compile("gen loss" + _NUMBER),
    "kld": re.compile("KLD" + _NUMBER),
    "total_loss": re.compile("(?:total|Average) loss" + _NUMBER),
}


def _options(line: str) -> dict[str, Any]:
    """Return the options in a printed argparse namespace."""
    options = {}
    for name, text in _OPTION.findall(line):
        if text.startswith("<"):  # a function, with its address
            continue
        try:
            options[name] = ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            options[name] = text
    return options


@dataclass
class _Loss:
    epochs: list[int] = field(default_factory=list)
    values: list[float] = field(default_factory=list)
    times: list[float] = field(default_factory=list)
    restarts: list[int] = field(default_factory=list)


class TrainingLog:
    """The state of run.log, fed line by line. The losses span all starts; the rest describes the last start."""

    def __init__(self) -> None:
        self.trainings: Counter[int] = Counter()  # how often each epoch was completed, over all starts
        self._forget_epochs()
        self._start("")
        self.command_line = ""

    def _forget_epochs(self) -> None:
        self._losses: dict[str, _Loss] = defaultdict(_Loss)
        self._seconds = 0.0  # lines have no time stamps, so the clock is the sum of the epochs' durations
        self.epoch: int | None = None  # the last that was completed
        self.last_search: int | None = None  # abinit's epochs up to this one went at another pace than the rest

    def _start(self, command: str) -> None:
        self.command = command
        self.version = ""
        self.options: dict[str, Any] = {}
        self.total: int | None = None
        self.doing = ""
        self.finished = False
        self._batch_epoch: int | None = None
        for loss in self._losses.values():
            loss.restarts.append(len(loss.epochs))

    def line(self, text: str) -> None:
        """Process the next line of the log."""
        text = text[:_LONGEST_LINE]
        if prefix := _PREFIX.match(text):
            text = text[prefix.end() :]
        if batch := _BATCH.match(text):
            self._batch_epoch, self.total = int(batch[1]), int(batch[2])
            self.doing = f"{int(batch[3]):,} of {int(batch[4]):,} {batch[5]} in epoch {batch[1]}"
        elif epoch := _EPOCH.match(text):
            self._end_epoch(int(epoch[1]), text)
        elif text.startswith(("Namespace(", "namespace(")):
            self.options = _options(text)
        elif text.startswith("Finished in"):
            self.finished = True
        elif version := _VERSION.match(text):
            self.version = version[1]
        elif command := COMMAND.search(text):
            if not re.search(r"\s--load[\s=]", text):
                self._forget_epochs()
            self._start(command[1])
            self.command_line = text

    def _end_epoch(self, epoch: int, text: str) -> None:
        if self.command == "train_dec" and (self.version == "4.3.1" or self._batch_epoch == epoch - 1):
            epoch -= 1  # it prints one too many
        if text.startswith(("# =====> Pretrain", "# =====> HPS")):
            self.last_search = epoch
        if duration := _DURATION.search(text):
            days, hours, minutes, seconds = map(float, duration.groups("0"))
            self._seconds += ((days * 24 + hours) * 60 + minutes) * 60 + seconds
        for name, pattern in _LOSSES.items():
            if found := pattern.search(text):
                loss = self._losses[name]
                loss.epochs.append(epoch)
                loss.values.append(float(found[1]))
                loss.times.append(self._seconds)
        self.trainings[epoch] += 1
        self.epoch, self.doing, self._batch_epoch = epoch, "", None

    def curves(self) -> dict[str, Curve]:
        """Return the curve of each loss by epoch."""
        return {
            name: Curve(loss.epochs, loss.values, times=loss.times, restarts=loss.restarts)
            for name, loss in self._losses.items()
        }
