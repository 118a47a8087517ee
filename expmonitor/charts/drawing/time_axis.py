"""Units and ticks for an x axis of time. The x values are hours, or for clock time seconds since 1970."""

import math
from datetime import datetime, timedelta
from typing import NamedTuple

from expmonitor.model.system import unix_time

_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_CLOCK_STEPS = (
    *(1, 2, 5, 10, 15, 30),
    *(count * _MINUTE for count in (1, 2, 5, 10, 15, 30)),
    *(count * _HOUR for count in (1, 2, 3, 6, 12)),
    *(count * _DAY for count in (1, 2, 7, 14, 28, 91, 182)),
)
_LAST_STAMP = 3e10  # in the year 2920; later ones may be no date at all


class TimeAxis(NamedTuple):
    """The unit in which a chart's x is shown."""

    unit: str  # empty for clock time
    factor: float = 1.0  # from x to that unit

    def text(self, x: float) -> str:
        """Format x without its unit, in a form that `value` can parse."""
        return f"{x * self.factor:.6g}" if self.unit else f"{_local(x):%Y-%m-%d %H:%M:%S}"

    def value(self, text: str) -> float:
        """Parse an x that the user typed. Raise ValueError if it is not valid."""
        return float(text) / self.factor if self.unit else unix_time(datetime.fromisoformat(text.strip()))


CLOCK = TimeAxis("")


def elapsed_axis(hours: float) -> TimeAxis:
    """Return the unit that suits an axis of that many hours."""
    if hours < 3 / 60:
        return TimeAxis("s", 3600)
    if hours < 3:
        return TimeAxis("min", 60)
    return TimeAxis("h") if hours < 72 else TimeAxis("days", 1 / 24)


def _local(stamp: float) -> datetime:
    return datetime.fromtimestamp(min(max(stamp, 2 * _DAY), _LAST_STAMP))


def clock_label(stamp: float) -> str:
    """Return the label of a clock axis. It has the first point's date, since ticks may give only the time."""
    return f"Clock time (from {_local(stamp).astimezone():%Y-%m-%d, %Z})"


def clock_ticks(left: float, right: float, most: int) -> list[tuple[float, str]]:
    """Return ticks at round local times. Midnight is labelled with its date."""
    first, last = _local(left), _local(right)
    rough = (last - first).total_seconds() / max(most, 2)
    step = next((each for each in _CLOCK_STEPS if each >= rough), math.ceil(rough / (365 * _DAY)) * 365 * _DAY)
    origin, stride = datetime(2001, 1, 1), timedelta(seconds=step)  # a Monday
    ticks = {}
    for count in range(math.ceil((first - origin) / stride), math.floor((last - origin) / stride) + 1):
        at = origin + count * stride
        if _local(at.timestamp()) != at:  # the change to summer time skipped it
            continue
        if step >= 91 * _DAY:
            text = f"{at:%Y-%m-%d}"
        elif (at.hour, at.minute, at.second) == (0, 0, 0):
            text = f"{at.day} {at:%b}"
        else:
            text = f"{at:%H:%M:%S}" if step < _MINUTE else f"{at:%H:%M}"
        ticks[at.timestamp()] = text
    return [(at, text) for at, text in ticks.items() if left <= at <= right]
