"""Lets a long computation report its progress to another thread, which can cancel it."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")


class TaskCancelled(Exception):
    """Raised within a task that has been cancelled, when it next reports its progress."""


class Task:
    """The progress of a computation on one thread. Any thread may read `progress` and set `is_cancelled`."""

    def __init__(self) -> None:
        self.progress: float | None = None  # from 0 to 1, or None while no long computation is running
        self.is_cancelled = False

    def run(self, work: Callable[[], T]) -> T | TaskCancelled:
        """Call `work`, whose calls of `report_progress` go to this task, and return its result or the cancellation."""
        token = _current.set(self)
        try:
            return work()
        except TaskCancelled:
            return TaskCancelled()  # without the traceback, which would keep the arrays in memory
        finally:
            self.progress = None
            _current.reset(token)


_current: ContextVar[Task | None] = ContextVar("task", default=None)


def report_progress(fraction: float | None = None) -> None:
    """Raise TaskCancelled if this thread's task is cancelled, and record the fraction done if one is given."""
    if task := _current.get():
        if task.is_cancelled:
            raise TaskCancelled
        if fraction is not None:
            task.progress = fraction
