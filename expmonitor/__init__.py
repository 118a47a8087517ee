"""Watch, review and compare experiments on any host that ssh reaches.

The names below are the public interface; every submodule but `record` and `plugin` is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "ExpMonitor",
    "ExpSetMonitor",
    "MonitorError",
    "moving_average",
    "smooth",
]  # `import *` must not hide the built-in `open`.

# Each is imported when it is first used, so that a job that only records loads no reader.
_MODULES = {
    "ExpMonitor": "monitor.exp_monitor",
    "ExpSetMonitor": "monitor.set_monitor",
    "open": "monitor.set_monitor",
    "MonitorError": "model.errors",
    "moving_average": "analysis.curves.smoothing",
    "smooth": "analysis.curves.smoothing",
}

if TYPE_CHECKING:
    from expmonitor.analysis.curves.smoothing import moving_average, smooth
    from expmonitor.model.errors import MonitorError
    from expmonitor.monitor.exp_monitor import ExpMonitor
    from expmonitor.monitor.set_monitor import ExpSetMonitor
    from expmonitor.monitor.set_monitor import open as open
else:

    def __getattr__(name: str) -> object:
        if name in ("record", "plugin"):
            return import_module(f"expmonitor.{name}")
        if name not in _MODULES:
            raise AttributeError(f"module 'expmonitor' has no attribute {name!r}")
        from expmonitor.model.runtime import fewer_collections, short_blas_spin

        with short_blas_spin(), fewer_collections():
            return getattr(import_module(f"expmonitor.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES})
