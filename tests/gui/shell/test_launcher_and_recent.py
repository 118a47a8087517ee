import plistlib
import subprocess
import sys

import pytest
from support import eventually, program
from support.writers import write_cryo

from expmonitor.gui.shell import launcher


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Stand in for the program, in a folder with a difficult name. Give the file in which it notes its arguments."""
    (script := tmp_path / 'my "tools" $HOME `id` \\ é' / "expmonitor-window").parent.mkdir()
    script.write_text(f'#!/bin/sh\necho "started $*" > {tmp_path}/started\n')
    script.chmod(0o755)
    monkeypatch.setattr(launcher, "_program", lambda: script)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    return tmp_path / "started"


def test_the_menu_adds_a_launcher_that_a_desktop_can_start(installed, opened, tmp_path):
    opened().act("launcher")
    subprocess.run([program("gio"), "launch", tmp_path / "data/applications/expmonitor.desktop", tmp_path], check=True)
    eventually(lambda: installed.exists() and installed.read_text() == f"started {tmp_path}\n")


def test_the_bundle_for_macos_starts_the_program(installed, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        launcher.add_launcher()
    contents = tmp_path / "Applications/expmonitor.app/Contents"
    name = plistlib.loads((contents / "Info.plist").read_bytes())["CFBundleExecutable"]
    subprocess.run([contents / "MacOS" / name], check=True)
    assert installed.read_text() == "started \n"


def test_the_command_adds_a_launcher_that_needs_no_path(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    entry = tmp_path / "applications/expmonitor.desktop"
    assert cli("--add-launcher") == (0, f"Added the launcher {entry}\n", "")
    started = entry.read_text().partition('Exec="')[2].partition('"')[0]
    assert subprocess.check_output([started, "--version"], env={"PATH": ""}, text=True).startswith("expmonitor ")


def test_a_location_that_is_no_longer_watched_opens_from_the_recent_ones(runs, opened):
    user = opened(folder := write_cryo(runs / "a&b"))
    user.until(lambda: user.model.runs)
    user.window.watch_list.remove(user.window.bridge.locations[0])
    user.until(lambda: not user.model.runs)
    menu = user.window.menus.recent
    menu.parent().aboutToShow.emit()
    assert [action.text() for action in menu.actions()] == [str(folder).replace("&", "&&")]
    menu.actions()[0].trigger()
    user.until(lambda: [each.run.location for each in user.model.runs] == [str(folder)])
