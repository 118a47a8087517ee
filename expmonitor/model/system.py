"""The differences between Linux, macOS and Windows. Other modules call these functions instead of testing the system.

Inside the program, every path is written with forward slashes, such as C:/runs/new or //server/share/runs, so that
local and remote paths are split and joined alike.
"""

import ctypes
import errno
import glob
import html
import io
import ntpath
import os
import re
import shutil
import signal
import stat
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
WINDOWS, MACOS = sys.platform == "win32", sys.platform == "darwin"
STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")]
IN_USE_SECONDS = 10.0  # how long to wait for another thread or program to close a file


def is_windows_path(text: str) -> bool:
    """Return whether text starts with a drive or a backslash. Except on Windows, C:/runs is a path on the host C."""
    return bool(re.match(r"\\|[A-Za-z]:([\\/]|$)" if WINDOWS else r"\\|[A-Za-z]:\\", text))


def is_absolute(path: str) -> bool:
    """Return whether a path with forward slashes starts at a root or a drive."""
    return path.startswith("/") or (WINDOWS and is_windows_path(path))


def portable_path(path: str) -> str:
    """Return an absolute local path with forward slashes. The root of a drive is written C:, in upper case."""
    if not WINDOWS:
        return path
    drive, rest = ntpath.splitdrive(re.sub(r"^//\?/", "", re.sub(r"^//\?/UNC/", "//", path.replace("\\", "/"))))
    return (drive.upper() if drive.endswith(":") else drive) + rest.rstrip("/")


def with_portable_paths(text: str) -> str:
    """Return a log's text with forward slashes in the paths that start with a drive."""
    return re.sub(r"\b[A-Za-z]:\\\S*", lambda path: portable_path(path[0]), text) if WINDOWS else text


def system_path(path: str) -> str:
    """Return a portable path as the system needs it. To Windows, C: alone means the drive's current folder."""
    return f"{path}/" if WINDOWS and path.endswith(":") else path


def listed_stat(item: os.DirEntry[str]) -> tuple[os.stat_result, bool]:
    """Return the status of a listed name without following links, and whether it is a link or a junction."""
    if sys.platform == "win32":  # A listing shows the old size of a file that is still open for writing.
        found = os.lstat(item.path)
        return found, stat.S_ISLNK(found.st_mode) or found.st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT
    return item.stat(follow_symlinks=False), item.is_symlink()


def change_time(path: str | Path, found: os.stat_result) -> int:
    """Return a time in nanoseconds that every write changes, even one that restores the file's modification time."""
    changed = found.st_ctime_ns
    if sys.platform == "win32":  # There, st_ctime is the time of creation.
        import msvcrt

        basic_info = (ctypes.c_int64 * 5)()  # FILE_BASIC_INFO, whose fourth field counts 100 ns since the year 1601
        with suppress(OSError), open(path, "rb", buffering=0) as file:  # A folder cannot be opened.
            handle = ctypes.c_void_p(msvcrt.get_osfhandle(file.fileno()))
            if ctypes.windll.kernel32.GetFileInformationByHandleEx(handle, 0, basic_info, ctypes.sizeof(basic_info)):
                changed = basic_info[3] * 100 - 11_644_473_600 * 10**9
    return changed


def _seek_and_read(descriptor: int, length: int, offset: int) -> bytes:
    position = os.lseek(descriptor, 0, os.SEEK_CUR)
    os.lseek(descriptor, offset, os.SEEK_SET)
    try:
        return os.read(descriptor, length)
    finally:
        os.lseek(descriptor, position, os.SEEK_SET)


# This reads `length` bytes at an offset and keeps the file's position. Threads must not share the descriptor.
read_at: Callable[[int, int, int], bytes] = getattr(os, "pread", _seek_and_read)


def flush_to_disk(path: Path) -> None:
    """Wait until a file's contents are on the disk. Windows needs the file to be open for writing."""
    with path.open("r+b" if WINDOWS else "rb") as file:
        os.fsync(file.fileno())


def when_closed(action: Callable[..., T], *arguments: Any, **options: Any) -> T:
    """Call a function that replaces, moves or deletes files. Windows refuses while one is open, so try again."""
    deadline = time.monotonic() + IN_USE_SECONDS
    while True:
        try:
            return action(*arguments, **options)
        except PermissionError as error:
            if not WINDOWS:
                raise
            if time.monotonic() > deadline:
                error.strerror = "another program has it open, or it is read-only"
                raise
            time.sleep(0.02)


def process_exists(pid: int) -> bool:
    """Return whether a process is running, whoever owns it."""
    if sys.platform == "win32":  # There, signal 0 is Ctrl+C.
        import psutil

        return psutil.pid_exists(pid)
    try:
        os.kill(pid, 0)
    except OSError as error:
        return error.errno != errno.ESRCH
    return True


def unix_time(moment: datetime) -> float:
    """Return a moment as Unix time. Windows knows the local time zone only from 1970 to 3000."""
    try:
        return moment.timestamp()
    except OSError:
        known = datetime(1972, moment.month, moment.day)  # a leap year
        return known.timestamp() + (moment - known).total_seconds()


def configure_output(stream: io.TextIOWrapper) -> None:
    """Let a standard stream write any text. On Windows, a pipe or a file gets UTF-8 and unchanged line ends."""
    stream.reconfigure(errors="backslashreplace")
    if WINDOWS and not stream.isatty():
        encoding = stream.encoding if os.environ.get("PYTHONIOENCODING") else "utf-8"
        stream.reconfigure(encoding=encoding, errors="backslashreplace", newline="\n")


def write_error(error: OSError) -> OSError:
    """Return the error to raise for a failed write to a standard stream. Windows reports a closed pipe as EINVAL."""
    return BrokenPipeError(errno.EPIPE, "Broken pipe") if WINDOWS and error.errno == errno.EINVAL else error


def notify(title: str, detail: str) -> bool:
    """Show a desktop notification with the system's own command, and return whether there is one and it worked."""
    if MACOS:  # Qt's notifications need an application bundle. The text is passed as arguments, never as script.
        script = "on run argv\ndisplay notification (item 3 of argv) with title (item 2 of argv)\nend run"
        name, arguments = "osascript", ["-e", script, "expmonitor", title, detail]
    else:  # Many Linux desktops have no tray. notify-send parses markup and backslashes in the detail.
        escaped = html.escape(detail.replace("\\", "\\\\"), quote=False)
        name, arguments = "notify-send", ["--app-name=expmonitor", "--", title, escaped]
    if WINDOWS or not (program := shutil.which(name)):
        return False
    try:
        return subprocess.run([program, *arguments], capture_output=True, timeout=5, check=False).returncode == 0
    except subprocess.TimeoutExpired:
        return False


def shortcut(keys: str) -> str:
    """Return a menu's shortcut. Qt makes Ctrl the Command key on macOS, where the function keys control the laptop."""
    return {"F1": "Ctrl+/", "F2": "Ctrl+Return", "F5": "Ctrl+R"}.get(keys, keys) if MACOS else keys


def with_key_names(text: str) -> str:
    """Return a hint with the keys named as they are on this system."""
    return text.replace("Ctrl+", "Cmd+") if MACOS else text


def is_program(path: str) -> bool:
    """Return whether a path is a file that can be run."""
    return os.path.isfile(path) and (path.lower().endswith(".exe") if WINDOWS else os.access(path, os.X_OK))


def config_folder() -> Path:
    """Return the folder of the user's private settings."""
    import platformdirs

    return platformdirs.user_config_path("expmonitor", appauthor=False)  # On Windows, the default is the cache.


def chimerax_patterns() -> list[str]:
    """Return glob patterns for the places where ChimeraX's installers put the program, the most usual first."""
    if WINDOWS:
        folders = [os.environ.get("PROGRAMFILES", r"C:\Program Files"), os.path.expandvars(r"%LOCALAPPDATA%\Programs")]
        return [os.path.join(glob.escape(folder), "ChimeraX*", "bin", "ChimeraX.exe") for folder in folders]
    if MACOS:
        folders = ["/Applications", os.path.expanduser("~/Applications")]
        return [f"{glob.escape(folder)}/ChimeraX*.app/Contents/MacOS/ChimeraX" for folder in folders]
    return ["/usr/bin/chimerax*", "/opt/UCSF/ChimeraX*/bin/ChimeraX"]
