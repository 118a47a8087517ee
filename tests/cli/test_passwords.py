from pathlib import Path

import pytest

from expmonitor.model.location import parse_location
from expmonitor.monitor.log_file import log_path
from expmonitor.workspace.annotations import RunAnnotations
from expmonitor.workspace.workspace import Workspace, load_workspace

SECRETS = ["hunter", "p@hunter", "p:hunter", "p/hunter", "hunter/p@x", "p hunter#?%[", "~hunter", "a@b:hunter"]


@pytest.mark.parametrize("form", ["me:{}@host:path", "me:{}@127.0.0.1:/a", "me:{}@[::1]:", "ssh://me:{}@host/"])
@pytest.mark.parametrize("secret", SECRETS)
def test_a_typed_password_is_refused_unechoed(cli, form, secret):
    outcome = cli("list", "--offline", "--verbose", form.format(secret))
    assert outcome.status == 2 and "hunter" not in outcome.out + outcome.err
    assert not log_path().exists() or "hunter" not in log_path().read_text()


@pytest.mark.parametrize(
    "words",
    [
        ["demo", "me:hunter@host:path"],
        ["list", "--via", "me:hunter@host"],
        ["list", "mongodb://db/study?via=me:hunter@host"],
        ["list", "me@uni.example:hunter@host:path"],
        ["sync", "--interval", "me:hunter@host:path"],
    ],
)
def test_nor_is_one_in_the_wrong_place_echoed(cli, words):
    outcome = cli(*words, "--offline")
    assert outcome.status == 2 and "hunter" not in outcome.err


@pytest.mark.parametrize(
    ("text", "path"),
    [
        ("cluster:run@2", "run@2"),
        ("cluster:runs/a:b@c", "runs/a:b@c"),
        ("cluster:run@2024-01-01T10:30", "run@2024-01-01T10:30"),
        ("cluster:lr@0.1:wd", "lr@0.1:wd"),
        ("cluster:/data/a@b:c", "/data/a@b:c"),
        ("cluster:~/a@b:c", "a@b:c"),
        ("cluster:./runs/a@b:c", "runs/a@b:c"),
        ("me@cluster:runs/a@b:c", "runs/a@b:c"),
        ("ssh://me@cluster:22/a:b@c:d", "/a:b@c:d"),
        ("ssh://me@[::1]:22/a@b", "/a@b"),
        ("/data/a:b@c:d", Path("/data/a:b@c:d").absolute().as_posix()),
    ],
)
def test_paths_with_those_signs_still_work(text, path):
    location = parse_location(text)
    assert location.path == path and parse_location(location.saved) == location


def test_a_saved_path_that_only_looks_like_one_stays(tmp_path):
    saved = Workspace(["h:runs", "g:./a@b:c"], dict.fromkeys(["h:runs/a@b:c", "g:a@b:c"], RunAnnotations(False)))
    saved.save(tmp_path / "w.json")
    assert (opened := load_workspace(tmp_path / "w.json")) == saved and not opened.problem
