"""The differences between systems. Where it can, a test imitates Windows or macOS, so that it runs everywhere."""

import ast
import errno
import io
import os
import subprocess
import sys
import threading
from datetime import UTC, datetime
from pathlib import Path

import pytest
from support import ROOT
from support.windows import not_on_windows
from support.writers import write_training

import expmonitor
from expmonitor.model import system
from expmonitor.model.files import replacing
from expmonitor.model.location import parse_location
from expmonitor.readers.companions.job_logs import paths_in


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr(system, "WINDOWS", True)


@pytest.mark.parametrize("text", [r"C:\runs\new", r"d:\runs/new", r"\\server\runs", r"\\?\C:\runs", r"C:\a@b:c"])
def test_a_missing_windows_path_is_never_a_host(text):
    assert parse_location(text).kind == "local"


@pytest.mark.parametrize("is_windows", [False, True])
def test_a_letter_and_a_slash_is_a_drive_only_on_windows(monkeypatch, is_windows):
    monkeypatch.setattr(system, "WINDOWS", is_windows)
    assert parse_location("c:/runs").kind == ("local" if is_windows else "ssh")
    assert parse_location("c:runs").kind == parse_location("me@c:/runs").kind == "ssh"
    on_host = parse_location("ssh://c/runs")
    assert parse_location(on_host.saved) == on_host and on_host.kind == "ssh"


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (r"c:\runs/new", "C:/runs/new"),
        ("C:\\", "C:"),
        ("\\\\server\\share\\", "//server/share"),
        (r"\\?\C:\runs", "C:/runs"),
        (r"\\?\UNC\server\share\runs", "//server/share/runs"),
    ],
)
def test_a_windows_path_has_one_spelling(windows, path, expected):
    assert system.portable_path(path) == expected
    assert system.is_absolute(expected)
    assert system.system_path(expected) == ("C:/" if expected == "C:" else expected)


def test_every_spelling_of_a_folder_finds_the_same_run(runs, read):
    write_training(runs / "a")
    spellings = [runs / "a", f"{runs}/a/", f"{runs.as_posix()}{os.sep}*"]
    assert {read(each).location for each in spellings} == {f"{runs.as_posix()}/a"}
    with expmonitor.open(runs) as opened:
        assert opened[os.fspath(runs / "a")].run.name == "a"


def test_a_log_can_name_its_run_by_a_windows_path(windows):
    assert paths_in(r"train --out=c:\runs\a --log D:/logs/a --data /data") == ("C:/runs/a", "D:/logs/a", "/data")


def test_reading_at_an_offset_keeps_the_position(tmp_path):
    (path := tmp_path / "file").write_bytes(b"ab\r\n\x1acd")
    with path.open("rb", buffering=0) as file:
        file.seek(1)
        for read_at in (system.read_at, system._seek_and_read):
            assert (read_at(file.fileno(), 9, 2), read_at(file.fileno(), 1, 9), file.tell()) == (b"\r\n\x1acd", b"", 1)


def test_a_file_is_replaced_once_its_reader_closes_it(tmp_path, windows, monkeypatch):
    (path := tmp_path / "file").write_text("old")
    reader, replace = path.open(), Path.replace

    def replace_as_windows_does(source, target):
        if reader.closed:
            return replace(source, target)
        raise PermissionError(errno.EACCES, "Access is denied")

    if sys.platform != "win32":
        monkeypatch.setattr(Path, "replace", replace_as_windows_does)
    with monkeypatch.context() as impatient:
        impatient.setattr(system, "IN_USE_SECONDS", 0)
        with pytest.raises(PermissionError, match="another program has it open"), replacing(path) as part:
            part.write_text("lost")
    with replacing(path) as part:
        part.write_text("new")
        threading.Timer(0.1, reader.close).start()
    assert path.read_text() == "new" and os.listdir(tmp_path) == ["file"]


def test_asking_whether_a_process_exists_leaves_it_running():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as child:
        assert system.process_exists(child.pid)
        child.communicate(b"\n")
    assert child.returncode == 0 and not system.process_exists(child.pid)


def test_a_local_time_before_1970_has_a_value():
    class OnWindows(datetime):
        def timestamp(self):
            raise OSError(errno.EINVAL, "Invalid argument")

    expected = datetime(1970, 1, 1, 0, 1).replace(tzinfo=datetime(1972, 1, 1).astimezone().tzinfo)
    assert system.unix_time(OnWindows(1970, 1, 1, 0, 1)) == expected.timestamp()
    assert system.unix_time(datetime(1969, 12, 31, tzinfo=UTC)) == -86400


def test_redirected_output_is_utf_8_on_windows(windows, monkeypatch):
    monkeypatch.delenv("PYTHONIOENCODING", raising=False)
    system.configure_output(stream := io.TextIOWrapper(written := io.BytesIO(), "cp1252", newline="\r\n"))
    print("σ Å", file=stream, flush=True)
    assert written.getvalue() == "σ Å\n".encode()
    assert isinstance(system.write_error(OSError(errno.EINVAL, "Invalid argument")), BrokenPipeError)


@not_on_windows("Windows shows notifications through the tray, not through a command")
def test_a_notification_on_macos_passes_its_text_as_arguments(tmp_path, monkeypatch):
    (program := tmp_path / "osascript").write_text(f"#!/bin/sh\nshift 2; printf '%s|' \"$@\" > {tmp_path}/said\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(system, "MACOS", True)
    assert system.notify('-a "run" failed', "loss < 1")
    assert (tmp_path / "said").read_text() == 'expmonitor|-a "run" failed|loss < 1|'


def test_keys_on_macos_need_no_function_keys(monkeypatch):
    monkeypatch.setattr(system, "MACOS", True)
    assert (system.shortcut("F5"), system.shortcut("Ctrl+S")) == ("Ctrl+R", "Ctrl+S")
    assert system.with_key_names("Ctrl+0 resets the zoom.") == "Cmd+0 resets the zoom."


def test_the_latest_chimerax_is_found_on_windows(tmp_path, windows, monkeypatch):
    from expmonitor.gui.maps import chimerax

    monkeypatch.setenv("PROGRAMFILES", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    for version in ("1.9", "1.10"):
        (folder := tmp_path / f"ChimeraX {version}" / "bin").mkdir(parents=True)
        (folder / "ChimeraX.exe").touch()
    assert Path(chimerax.find()) == folder / "ChimeraX.exe"


def _uses_the_default_encoding(call):
    name = getattr(call.func, "attr", getattr(call.func, "id", ""))
    texts = [
        each.value
        for argument in call.args
        for each in ast.walk(argument)
        if isinstance(each, ast.Constant) and isinstance(each.value, str)
    ]
    owner = ast.unparse(call.func).removesuffix(".open")
    opens_text = name == "open" and (owner == "open" or owner.endswith(("path", "part", '")')))
    is_text = name in ("read_text", "write_text") or (opens_text and not any("b" in text for text in texts))
    return (
        is_text
        and {"utf-8", "utf-8-sig"}.isdisjoint(texts)
        and not any(each.arg == "encoding" for each in call.keywords)
    )


def test_no_text_file_is_opened_in_the_systems_default_encoding():
    calls = (
        (path, node)
        for path in (ROOT / "expmonitor").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Call)
    )
    assert [f"{path.name}:{call.lineno}" for path, call in calls if _uses_the_default_encoding(call)] == []
