import os
import subprocess
import sys

import pytest
from support import program

from expmonitor.model.location import parse_location
from expmonitor.sync.cache.store import Cache
from expmonitor.workspace.recent import recent_locations, remember_locations

_PRESS_TAB = """
expmonitor() { "$PYTHON" -m expmonitor "$@"; }
eval "$(expmonitor --completion bash)"
COMP_LINE=$1 COMP_POINT=${#1} COMP_TYPE=9 COMP_WORDBREAKS=$' :='
$(complete -p expmonitor | sed 's/.*-F //; s/ .*//') expmonitor
printf '%s\\n' "${COMPREPLY[@]}"
"""


@pytest.mark.skipif(os.name == "nt", reason="Windows has no bash")
@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("expmonitor c", ["compare", "cluster:", "cluster:sweep/lr", "charts/"]),
        ("expmonitor list c", ["cluster:", "cluster:sweep/lr", "charts/"]),
        ("expmonitor list cluster:sw", ["sweep/lr"]),  # bash replaces only what follows the colon
        ("expmonitor export --sli", ["--slices"]),
        ("expmonitor compare --goal m", ["min", "max"]),
        ("expmonitor export . -o ch", ["charts/"]),
    ],
)
def test_bash_completes_commands_options_hosts_and_recent_locations(tmp_path, line, offered):
    (work := tmp_path / "work/charts").mkdir(parents=True)
    (config := tmp_path / "config").write_text("Host cluster\nHost c*\n")
    remember_locations(Cache(), [parse_location("cluster:sweep/lr")])
    env = os.environ | {"PYTHON": sys.executable, "EXPMONITOR_SSH_CONFIG": str(config)}
    command = [program("bash"), "-c", _PRESS_TAB, "bash", line]
    assert subprocess.run(command, env=env, cwd=work.parent, capture_output=True, text=True).stdout.split() == offered


def test_recent_locations_are_newest_first_without_repeats_or_passwords():
    for text in [*(f"a:{number}" for number in range(20)), "a:18", "mongodb://me:hunter2@db/runs"]:
        remember_locations(Cache(), [parse_location(text)])
    assert recent_locations(Cache()) == ["mongodb://db/runs", "a:18", "a:19", *(f"a:{n}" for n in range(17, 5, -1))]


@pytest.mark.parametrize("text", ["", "[1]", "{}"])
def test_a_damaged_list_of_recent_locations_starts_again(text):
    Cache().create()
    (Cache().root / "recent-locations.json").write_text(text)
    remember_locations(Cache(), [parse_location("a:b")])
    assert recent_locations(Cache()) == ["a:b"]
