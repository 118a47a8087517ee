import os
from urllib.parse import quote

import pytest

from expmonitor import MonitorError
from expmonitor.model.location import parse_location
from expmonitor.remote.ssh.config_files import host_aliases


@pytest.mark.parametrize(
    ("text", "host", "port", "path"),
    [
        ("cluster:exp/ring", "cluster", None, "exp/ring"),
        ("me@cluster:~/exp/", "me@cluster", None, "exp"),
        ("cluster:", "cluster", None, "."),
        ("[::1]:/a b/$c", "[::1]", None, "/a b/$c"),
        ("ssh://me@cluster:2222/data/a%20b", "me@cluster", 2222, "/data/a b"),
        ("ssh://cluster:2222/~/50%25", "cluster", 2222, "50%"),
    ],
)
def test_remote_locations_read_as_scp_takes_them(text, host, port, path):
    location = parse_location(text)
    assert (location.host, location.port, location.path) == (host, port, path)
    assert parse_location(location.saved) == location


@pytest.mark.parametrize(
    "text", ["-oProxyCommand=x:run", "ssh://me:secret@host/run", "ssh://h:99999/r", "s3://b/r", ""]
)
def test_what_is_no_location_is_refused_without_quoting_a_password(text):
    with pytest.raises(MonitorError) as refusal:
        parse_location(text)
    assert "secret" not in str(refusal.value)


def test_a_database_password_is_never_shown_or_saved():
    location = parse_location("mongodb://me:secret@db:27017/study?authSource=admin&via=gate")
    assert location.saved == "mongodb://db:27017/study?authSource=admin&via=gate"
    assert "secret" not in f"{location} {location!r} {location.machine}"


def test_aliases_come_from_the_config_and_its_includes(tmp_path):
    (tmp_path / "more").write_text(f"Host gpu1 gpu2\nInclude {tmp_path}/config\n")
    (tmp_path / "config").write_text(f"Include {tmp_path}/mor*\nhost=login *.wild !not\n# Host hidden\n")
    assert host_aliases(str(tmp_path / "config")) == ["login", "gpu1", "gpu2"]


def test_a_saved_database_keeps_every_option_but_secrets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kept = "ssl=true&authSource=$external&replicaSet=a.b&authMechanismProperties=SERVICE_NAME:db"
    secret = ",AWS_SESSION_TOKEN:hunter2&tlsCertificateKeyFilePassword=hunter2"
    saved = parse_location(f"mongodb://me:hunter2@db/lab?{kept}{secret}&tlsCAFile=my%20ca.pem&via=me@gate#a").saved
    assert saved == f"mongodb://db/lab?{kept}&tlsCAFile={quote(os.fspath(tmp_path / 'my ca.pem'))}&via=me@gate#a"
    assert parse_location(saved).saved == saved
