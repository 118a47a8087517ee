"""Watch, review and compare experiments on any host that ssh reaches.

The names below are the public interface; every submodule but `record` and `plugin` is internal.
"""

from expmonitor.analysis.smoothing import moving_average, smooth
from expmonitor.errors import MonitorError
from expmonitor.monitor import ExpMonitor, ExpSetMonitor

__all__ = ["ExpMonitor", "ExpSetMonitor", "MonitorError", "moving_average", "smooth"]
