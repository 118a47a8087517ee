import csv
import io
import json
import os
import re
import subprocess
import threading
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings
from support import eventually, free_port, listening, program, windows
from support.driving import Driven, Watched
from support.permissions import modes_apply, obedient_sftp
from support.proxy import Proxy
from support.sshd import Sshd
from support.two_factor import TwoFactor

from expmonitor.cli import main
from expmonitor.model.location import parse_location
from expmonitor.monitor.alerts import Alerts
from expmonitor.monitor.host_driver import Schedule
from expmonitor.sync.cache.store import Cache
from expmonitor.sync.hosts.host import Settings
from expmonitor.workspace.workspace import Workspace

if windows.WINDOWS:
    windows.adapt_tests()
os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A test needs a server or a window if it uses one of these fixtures, or if its file starts a server itself.
_SLOW_FIXTURES = {"sshd", "obedient", "two_factor", "mongod", "qtbot", "qapp"}
_SLOW_FILES = re.compile(
    r"Sshd\(|Slurm\(|GridEngine\(|two_clusters|support\.examples|support\.oversized|hatchling|pip\b"
)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run only the tests that need no server or window")


def pytest_ignore_collect(collection_path, config):
    if config.getoption("quick") and collection_path.name.startswith(("test_", "gui")):
        is_slow = collection_path.is_dir() or _SLOW_FILES.search(collection_path.read_text(errors="replace"))
        return bool(is_slow) or None
    return None


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=[item for item in items if _SLOW_FIXTURES & set(item.fixturenames)])
        items[:] = [item for item in items if not _SLOW_FIXTURES & set(item.fixturenames)]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except OSError as error:
        windows.skip_if_the_file_cannot_exist(error)
        raise


pytest_runtest_setup = pytest_runtest_call


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Escape file names that are not UTF-8 in captured output, since a parallel run cannot pass them on."""
    report = yield
    report.sections = [(title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections]
    return report


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test sees the user's cache, ssh config or cluster, and none leaves a thread behind."""
    monkeypatch.setenv("EXPMONITOR_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("WIN_PD_OVERRIDE_LOCAL_APPDATA", str(tmp_path / "state"))  # platformdirs reads it on Windows.
    monkeypatch.setenv("EXPMONITOR_SSH_CONFIG", "none")
    monkeypatch.setenv("EXPMONITOR_DEBUG", "1")
    monkeypatch.setenv("SLURM_CONF", os.devnull)
    monkeypatch.setenv("SGE_ROOT", os.devnull)
    for name in ("SSH_ASKPASS", "SSH_AUTH_SOCK", "EXPMONITOR_TRANSPORT"):
        monkeypatch.delenv(name, raising=False)
    yield
    eventually(lambda: not [thread for thread in threading.enumerate() if thread.name.startswith("expmonitor")])


@pytest.fixture(params=["paramiko"] if os.name == "nt" else ["openssh", "paramiko"])
def transport(request, isolated, monkeypatch):
    """Runs a test over each SSH transport. A test that is about one of them parametrizes this indirectly."""
    monkeypatch.setenv("EXPMONITOR_TRANSPORT", request.param)
    return request.param


@pytest.fixture
def runs(tmp_path):
    (tmp_path / "runs").mkdir()
    return tmp_path / "runs"


@pytest.fixture
def closing():
    """Ends what a test has started, last first."""
    started = []
    yield lambda thing: started.append(thing) or thing
    for thing in reversed(started):
        thing.stop() if hasattr(type(thing), "stop") else thing.close()


@pytest.fixture
def sshd(tmp_path, monkeypatch, closing):
    """Serves this disk as the host `cluster`."""
    server = closing(Sshd(tmp_path / "sshd"))
    monkeypatch.setenv("EXPMONITOR_SSH_CONFIG", str(server.config))
    return server


@pytest.fixture
def obedient(tmp_path, monkeypatch, closing):
    """As `sshd`; and file modes bind both ends, even for root."""
    server = closing(Sshd(tmp_path / "sshd", sftp=obedient_sftp()))
    monkeypatch.setenv("EXPMONITOR_SSH_CONFIG", str(server.config))
    with modes_apply():
        yield server


@pytest.fixture
def proxy(sshd, closing):
    """Puts a faulty link in front of `cluster`."""
    link = closing(Proxy(sshd.port))
    sshd.config.write_text(sshd.entry("cluster", port=link.port))
    return link


@pytest.fixture
def two_factor(tmp_path, monkeypatch, closing):
    server = closing(TwoFactor(tmp_path))
    monkeypatch.setenv("EXPMONITOR_SSH_CONFIG", str(server.config))
    return server


@pytest.fixture
def mongod(tmp_path):
    """Starts a server, and gives its port."""
    started = []

    def start(*options):
        port, folder = free_port(), tmp_path / "mongo"
        folder.mkdir()
        command = [
            program("mongod"),
            "--dbpath",
            folder,
            "--port",
            str(port),
            "--bind_ip",
            "127.0.0.1",
            "--nounixsocket",
        ]
        started.append(subprocess.Popen([*command, *options], stdout=subprocess.DEVNULL))
        eventually(lambda: listening(port))
        start.process = started[-1]
        return port

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def setup():
    return lambda **options: Settings(Cache(), os.environ["EXPMONITOR_SSH_CONFIG"], **options)


@pytest.fixture
def session(setup, closing):
    return lambda *places, **options: closing(Driven.of(places, setup(**options)))


@pytest.fixture
def follow(session):
    """Gives a function that updates, and returns the runs."""

    def begin(*places, **options):
        opened = session(*places, **options)

        def update():
            assert opened.update() == []
            return opened.runs()

        update.session = opened
        return update

    return begin


@pytest.fixture
def read(follow):
    """The one run at a location."""

    def only(place):
        (run,) = follow(place)()
        return run

    return only


@pytest.fixture
def watch(setup, closing):
    def begin(*places, ask=lambda host, prompt: None, interval=0.1, offline=False, **options):
        watcher = closing(Watched.of((), setup(), schedule=Schedule(interval, offline), ask=ask, **options))
        watcher.notices = []
        alerts = Alerts(watcher.settings.cache.root, watcher.notices.append, print, Workspace().annotations)
        watcher.start(lambda: None, lambda: alerts.check(watcher.hosts, watcher.statuses))
        watcher.add(parse_location(str(each)) for each in places)
        return watcher

    return begin


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.out)))

    def column(self, name):
        return [float(row[name]) for row in self.rows]


@pytest.fixture
def cli(capsys):
    def run(*words):
        try:
            status = main(list(map(str, words)))
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return run
