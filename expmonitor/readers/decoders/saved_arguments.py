"""An object of settings that torch.save wrote: a zip with one pickle."""

from __future__ import annotations

import io
import zipfile
from pathlib import Path
from typing import Any

from expmonitor.errors import Damaged, Torn
from expmonitor.readers.decoders.pickles import load_attributes
from expmonitor.readers.decoders.values import flatten, too_large, whole_file

MAX_ARGUMENTS = 1 << 20  # real ones have some 5 kB
_OLD_FORMAT = b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19."  # before torch 1.6: this pickle, two more, then the object


def read_saved_arguments(path: Path) -> dict[str, Any]:
    data = whole_file(path, MAX_ARGUMENTS)
    if data.startswith(_OLD_FORMAT):
        data = data.partition(b"uu.")[2]  # the end of the third, a dict in a dict
    elif b"PK".startswith(data[:2]):
        data = _pickle_in(data)
    else:
        raise Damaged("it is not a file that torch.save wrote. Restore or remove it")
    found = load_attributes(data)
    if not isinstance(found, dict):
        raise Damaged("it holds no names and values. Check the file")
    return flatten({key: value for key, value in found.items() if not str(key).startswith("_")})


def _pickle_in(data: bytes) -> bytes:
    if b"PK\x05\x06" not in data:  # a zip's directory, which is written last
        raise Torn("it ends early")
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            member = next((each for each in archive.infolist() if each.filename.endswith("/data.pkl")), None)
            # Other methods are unpacked without regard to the size asked for.
            if member is None or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise Damaged("it is not a zip that torch.save wrote. Restore or remove it")
            if member.file_size > MAX_ARGUMENTS:
                raise too_large(member.file_size, MAX_ARGUMENTS, "its unpacked content")
            with archive.open(member) as file:
                return file.read(MAX_ARGUMENTS)
    except (zipfile.BadZipFile, RuntimeError) as error:  # the second is for encrypted ones, and unknown versions
        raise Damaged(f"it is not a valid zip ({error}). Restore it, or wait for the next save") from None
