"""Reduce what the interpreter itself spends on starting and on loading many runs."""

import gc
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, AnyStr, cast

ALLOCATIONS_PER_COLLECTION = 200_000
_BLAS_SPIN = "OPENBLAS_THREAD_TIMEOUT"


class _LazyRegex:
    """A stand-in for a compiled pattern, which takes each of its attributes when that is first used."""

    def __init__(self, pattern: Any, flags: int) -> None:
        self.pattern, self._flags = pattern, flags

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        setattr(self, name, value := getattr(re.compile(self.pattern, self._flags), name))
        return value


def lazy_regex(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """Return a pattern that is compiled on first use. Call its methods, since the functions of `re` reject it.

    Every reader is imported at the start, and most of their patterns are never needed.
    """
    return cast(re.Pattern[AnyStr], _LazyRegex(pattern, flags))


@contextmanager
def fewer_collections() -> Iterator[None]:
    """Collect garbage seldom, during work that keeps nearly all that it allocates, such as imports or a first load."""
    before = gc.get_threshold()
    if not 0 < before[0] < ALLOCATIONS_PER_COLLECTION:  # It is turned off, or another caller will restore it.
        yield
        return
    gc.set_threshold(ALLOCATIONS_PER_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(*before)


@contextmanager
def short_blas_spin() -> Iterator[None]:
    """Make an OpenBLAS that loads meanwhile, with numpy or scipy, put its idle threads to sleep sooner.

    By default it starts a thread for each core, and each spins for 0.1 s. The user's own setting is kept.
    """
    if is_ours := _BLAS_SPIN not in os.environ:
        os.environ[_BLAS_SPIN] = "20"  # 2**20 cycles
    try:
        yield
    finally:
        if is_ours:
            os.environ.pop(_BLAS_SPIN, None)
