"""Makes root obey file modes, so that chmod gives the system's own refusals whoever runs the tests."""

import ctypes
import os
from contextlib import contextmanager

import pytest

from support import program

_OVERRIDES = 0b110  # CAP_DAC_OVERRIDE and CAP_DAC_READ_SEARCH


@contextmanager
def modes_apply():
    """In this thread, and in those that it starts."""
    if os.name == "nt":
        pytest.skip("Windows has no file modes")
    if os.geteuid() != 0:
        yield
        return
    libc = ctypes.CDLL(None)
    header, sets = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert libc.capget(header, sets) == 0
    effective = sets[0]
    sets[0] &= ~_OVERRIDES
    assert libc.capset(header, sets) == 0
    try:
        yield
    finally:
        sets[0] = effective
        assert libc.capset(header, sets) == 0


def obedient_sftp():
    """For `Sshd`'s `sftp`."""
    if os.geteuid() != 0:
        return "internal-sftp"
    return f"{program('setpriv')} --bounding-set=-dac_override,-dac_read_search {program('sftp-server')}"


@contextmanager
def unreadable(path):
    mode = path.stat().st_mode
    path.chmod(0)
    try:
        yield
    finally:
        path.chmod(mode)
