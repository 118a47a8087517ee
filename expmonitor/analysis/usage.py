"""Summarises how much of its GPUs, CPUs and memory a run uses, from its system metrics and its job."""

import re
from collections.abc import Mapping

import numpy as np

from expmonitor.model.data import Series
from expmonitor.model.meaning import is_system_metric
from expmonitor.model.run import Run
from expmonitor.model.runtime import lazy_regex

# Each pattern covers the names of W&B, MLflow and nvidia-smi, where they have the metric.
# A part after system/ may name MLflow's node or nvidia-smi's file.
_GPU_USE = lazy_regex(r"system/(.+/)?(gpu\.\d+\.gpu|gpu_\d+_utilization_percentage|gpu\d+/utilization\.gpu)")
_OWN_GPU_USE = lazy_regex(r"system/gpu\.process\.\d+\.gpu")  # W&B's other GPUs may belong to other jobs
_PEAKS = (  # the key, the metrics, and their unit in bytes
    ("gpu_memory_peak", lazy_regex(r"system/gpu\.\d+\.memoryAllocatedBytes"), 1),
    ("gpu_memory_peak", lazy_regex(r"system/(.+/)?gpu_\d+_memory_usage_megabytes"), 1e6),
    ("gpu_memory_peak", lazy_regex(r"system/.*gpu\d+/memory\.used"), 2**20),
    ("memory_peak", lazy_regex(r"system/proc\.memory\.rssMB"), 2**20),
)
_MACHINE_CPU = lazy_regex(r"system/(cpu|(.+/)?cpu_utilization_percentage)")
_IDLE_PERCENT, _IDLE_SAMPLES = 5, 3


def _system_series(run: Run) -> dict[str, Series]:
    return {name: each for name, each in run.series.items() if is_system_metric(name)}


def _matching(series: Mapping[str, Series], pattern: re.Pattern[str]) -> list[Series]:
    return [each for name, each in series.items() if pattern.fullmatch(name) and np.isfinite(each.values).any()]


def _gpus(series: Mapping[str, Series]) -> list[Series]:
    return _matching(series, _OWN_GPU_USE) or _matching(series, _GPU_USE)


def usage_of(run: Run) -> dict[str, float]:
    """Return what is known of the run's use and request, under the keys in docs/jobs.md."""
    usage = dict(run.job.usage) if run.job else {}
    series = _system_series(run)
    for key, found in ("gpu_percent", _gpus(series)), ("machine_cpu_percent", _matching(series, _MACHINE_CPU)):
        if found:
            usage[key] = float(np.mean([each.values[np.isfinite(each.values)].mean() for each in found]))
    for key, pattern, unit in _PEAKS:
        for each in _matching(series, pattern):
            usage[key] = max(usage.get(key, 0), float(each.values[np.isfinite(each.values)].max()) * unit)
    return usage


def is_gpu_idle(run: Run) -> bool:
    """Return whether the newest measurements show all of the run's GPUs idle."""
    if run.job and "gpu_percent_now" in run.job.usage:
        return run.job.usage["gpu_percent_now"] < _IDLE_PERCENT
    gpus = _gpus(_system_series(run))
    return bool(gpus) and all((each.values[-_IDLE_SAMPLES:] < _IDLE_PERCENT).all() for each in gpus)


def usage_text(usage: Mapping[str, float]) -> str:
    """Return one line such as "GPU 87% of 2 · CPU 45% of 8 · memory 3.1 GiB of 16 GiB", without what is unmeasured."""
    texts = {key: f"{value / 2**30:.3g} GiB" if "memory" in key else f"{value:.0f}" for key, value in usage.items()}
    phrases = (
        ("GPU {}%", "gpu_percent", "gpus"),
        ("GPU now {}%", "gpu_percent_now", "gpus"),
        ("GPU memory {}", "gpu_memory_peak", ""),
        ("CPU {}%", "cpu_percent", "cpus"),
        ("CPU {}% of the machine", "" if "cpu_percent" in usage else "machine_cpu_percent", ""),
        ("peak memory {}", "memory_peak", "memory_requested"),
    )
    return " · ".join(
        words.format(texts[used]) + (f" of {texts[requested]}" if requested in texts else "")
        for words, used, requested in phrases
        if used in texts
    )
