import pickle
import subprocess
from datetime import datetime

import pymongo
import pytest
from bson import json_util
from support import found_in, free_port, listening, program, sample

from expmonitor.model.location import parse_location
from expmonitor.remote.failures import Remedy
from expmonitor.sync.cache.store import Cache


@pytest.fixture
def database(mongod, closing):
    port = mongod()
    db = closing(pymongo.MongoClient("127.0.0.1", port))["lab"]
    db.TrainLog.insert_many({"studyID": "a", "epoch": epoch, "loss": 1 / (epoch + 1)} for epoch in range(500))
    db.ValidLog.insert_one({"studyID": "a", "epoch": 4, "acc": float("nan")})
    db.TrainLog.insert_one({"project_name": "b", "loss": 3.0, "time": datetime(2020, 1, 1)})
    return db, port


def test_a_run_for_each_study_with_its_records_and_queue(database, follow, cli, mongod):
    db, port = database
    db.Params.insert_one({"studyID": "a", "lr": 0.1, "weights": pickle.dumps([1])})
    db.Job.insert_one({"studyID": "a", "optimiser": "sgd", "script": "import os"})
    jobs = [{"Running": False}, {"Running": True}, {"Running": True, "Finished": datetime(2020, 1, 1)}]
    db.JOBS.insert_many({"studyID": "a"} | job for job in jobs)
    before = db.command("dbHash")["md5"]
    a, b = follow(place := f"mongodb://127.0.0.1:{port}/lab")()
    assert (a.name, len(a.series["TrainLog/loss"]), b.series["TrainLog/loss"].values.tolist()) == ("a", 500, [3.0])
    assert [job["status"] for job in a.tables["Job queue"].records()] == ["pending", "running", "finished"]
    assert a.tables["Saved parameters"].records()[0] == {"lr": 0.1, "weights": "(binary)"} and a.params == {
        "optimiser": "sgd"
    }
    assert db.command("dbHash")["md5"] == before
    assert [run["name"] for run in cli("list", "--json", f"{place}#b").json] == ["b"]
    mongod.process.kill()
    assert len(cli("export", place, "--offline", "--metric", "TrainLog/loss", "-o", "-").rows) == 501
    assert [run["name"] for run in cli("list", "--json").json] == ["a", "b"]


def test_only_new_documents_travel_and_deletions_are_noticed(database, follow):
    db, port = database
    update = follow(f"mongodb://127.0.0.1:{port}/lab")
    update()
    db.TrainLog.insert_one({"studyID": "a", "epoch": 500, "loss": 0.0})
    returned = db.command("serverStatus")["metrics"]["document"]["returned"]
    assert len(update()[0].series["TrainLog/loss"]) == 501
    assert db.command("serverStatus")["metrics"]["document"]["returned"] - returned < 10
    db.TrainLog.delete_many({"epoch": {"$gte": 100}})
    assert len(update()[0].series["TrainLog/loss"]) == 100


@pytest.mark.parametrize("has_unix_sockets", [True, False])
def test_through_an_ssh_host(transport, database, sshd, cli, monkeypatch, has_unix_sockets):
    monkeypatch.setattr("expmonitor.remote.ssh.tunnel._HAS_UNIX_SOCKETS", has_unix_sockets)
    listed = cli("list", "--json", f"mongodb://127.0.0.1:{database[1]}/lab", "--via", "cluster")
    assert (listed.status, [run["step"] for run in listed.json], sshd.logins) == (0, [499, 0], 1)


@pytest.mark.usefixtures("transport")
def test_the_tunnel_opens_none_of_the_users_forwards(database, sshd, follow):
    ports = free_port(), free_port()
    forwards = f"LocalForward {ports[0]} 127.0.0.1:{database[1]}", f"RemoteForward {ports[1]} 127.0.0.1:{database[1]}"
    sshd.config.write_text(sshd.entry("cluster", *forwards))
    assert follow(f"mongodb://127.0.0.1:{database[1]}/lab?via=cluster")()
    assert not any(map(listening, ports))


class SlottedContext:
    """A TLS context whose methods cannot be assigned to, like the one that pymongo uses with pyOpenSSL."""

    __slots__ = ("_context",)

    def __init__(self, context):
        self._context = context

    def __getattr__(self, name):
        return getattr(self._context, name)


@pytest.fixture(params=["ssl", "slots", "pyopenssl"])
def tls_library(request, monkeypatch):
    if request.param != "pyopenssl":
        monkeypatch.setattr(pymongo.ssl_support, "HAVE_PYSSL", False)
    elif not pymongo.ssl_support.HAVE_PYSSL:
        pytest.skip("pymongo[ocsp] is not installed")
    if request.param == "slots":
        create = pymongo.client_options.get_ssl_context
        monkeypatch.setattr(pymongo.client_options, "get_ssl_context", lambda *args: SlottedContext(create(*args)))


@pytest.mark.usefixtures("tls_library")
def test_tls_is_checked_through_a_tunnel_and_kept_on_reopening(mongod, closing, sshd, session, tmp_path, monkeypatch):
    key, ca, both = (tmp_path / name for name in ("key.pem", "ca.pem", "both.pem"))
    names = "-subj", "/CN=db", "-addext", "subjectAltName=IP:127.0.0.1"
    request = "req", "-x509", "-newkey", "rsa:2048", "-nodes", *names
    subprocess.run([program("openssl"), *request, "-keyout", key, "-out", ca], check=True, capture_output=True)
    both.write_text(key.read_text() + ca.read_text())
    tls = "--tlsCertificateKeyFile", both, "--tlsCAFile", ca, "--tlsAllowConnectionsWithoutCertificates"
    port = mongod("--tlsMode", "requireTLS", *tls)
    closing(pymongo.MongoClient("127.0.0.1", port, tlsCAFile=str(ca))).lab.TrainLog.insert_one({"loss": 1.0})
    place, trusting = f"mongodb://127.0.0.1:{port}/lab", f"?ssl=true&tlsCAFile={ca}"
    assert session(parse_location(f"{place}{trusting}&via=cluster").saved).update() == []
    (copy,) = Cache().copies([])
    assert session(copy.location).update() == [] and sshd.logins == 2
    assert session(f"{place}?appName=other").update() == [] and sshd.logins == 2
    monkeypatch.setattr("expmonitor.remote.mongo._TIMEOUT_MS", 1000)
    for address, words in (
        (f"{place}?tls=true", "not trusted"),
        (f"{place}?tlsCAFile={ca}.absent", "cannot be read"),
        (f"mongodb://localhost:{port}/lab{trusting}&via=cluster", "another name"),
    ):
        (failure,) = session(address).update()
        assert words in str(failure) and failure.remedy == Remedy.STOP


def test_an_old_server_is_named_as_such(database, session, monkeypatch):
    monkeypatch.setattr(pymongo.common, "MIN_SUPPORTED_WIRE_VERSION", 99)
    (failure,) = session(f"mongodb://127.0.0.1:{database[1]}/lab").update()
    assert "too old" in str(failure) and failure.remedy == Remedy.STOP


def test_credentials_are_used_but_never_stored_or_shown(mongod, closing, cli, session):
    port = mongod("--auth")
    closing(pymongo.MongoClient("127.0.0.1", port)).admin.command("createUser", "me", pwd="hunter2", roles=["root"])
    client = closing(pymongo.MongoClient("127.0.0.1", port, username="me", password="hunter2"))
    client.lab.TrainLog.insert_one({"studyID": "a", "loss": 1.0})
    listed, denied = (
        cli("list", "--json", f"mongodb://me:{word}@127.0.0.1:{port}/lab?authSource=admin")
        for word in ("hunter2", "hunter3")
    )
    assert (listed.status, denied.status) == (0, 1) and "denied" in denied.err
    saved = parse_location(
        f"mongodb://me:hunter2@127.0.0.1:{port}/lab?authSource=admin&authMechanism=SCRAM-SHA-256"
    ).saved
    assert session(saved).update_asking(lambda host, prompt: "me" if "User" in prompt else "hunter2") == []
    kept = "".join(f"{path} {path.read_text()}" for path in found_in(Cache().root, "*") if path.is_file())
    assert "hunter" not in kept + listed.out + listed.err + denied.out + denied.err


@pytest.mark.parametrize("case", ["tensordb_1.9", "tensorhub_2.x"])
def test_the_sample_dumps_read_the_same_from_a_server(mongod, closing, cli, case):
    folder, port = sample(f"tensordb/{case}"), mongod()
    db = closing(pymongo.MongoClient("127.0.0.1", port))["lab"]
    for dump in folder.glob("*.json"):
        db[dump.stem].insert_many(map(json_util.loads, dump.read_text().splitlines()))
    served = cli("export", f"mongodb://127.0.0.1:{port}/lab", "-o", "-")
    assert served.rows and served == cli("export", folder, "-o", "-")
