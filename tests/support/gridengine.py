"""A real one-node Grid Engine, with everything in one folder and no network port."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import eventually

_PROGRAMS, _SHARED = Path("/usr/lib/gridengine"), Path("/usr/share/gridengine")


def _changed(settings, **changes):
    for key, value in changes.items():
        settings = re.sub(rf"(?m)^{key}\s.*", f"{key} {value}", settings)
    return settings


class GridEngine:
    """The folder `bin` holds qstat and qacct for this cluster, which write each call to the file `calls`."""

    def __init__(self):
        wrappers = [next(Path("/usr/lib").glob(f"*/lib{name}_wrapper.so"), None) for name in ("nss", "socket")]
        has_programs = all((_PROGRAMS / name).exists() for name in ("sge_qmaster", "sge_execd", "qsub"))
        if os.name == "nt" or os.geteuid() or not (has_programs and all(wrappers)):
            (pytest.fail if os.environ.get("CI") else pytest.skip)("Grid Engine needs root, and scripts/setup dev")
        self.folder = Path(tempfile.mkdtemp(prefix="gridengine-"))
        self.bin, self.calls, self._daemons = self.folder / "bin", self.folder / "calls", []
        # Grid Engine needs a host name that resolves both ways and is not localhost. nss_wrapper supplies one.
        # Its daemons cannot be told which address to listen on, so socket_wrapper turns their ports into Unix sockets.
        self._settings = {
            "SGE_ROOT": str(self.folder),
            "SGE_CELL": "default",
            "SGE_QMASTER_PORT": "6444",
            "SGE_EXECD_PORT": "6445",
            "LD_PRELOAD": ":".join(map(str, wrappers)),
            "SOCKET_WRAPPER_DIR": str(self.folder),
            "NSS_WRAPPER_HOSTS": str(self._write("hosts", "127.0.0.1 n1\n")),
            "NSS_WRAPPER_HOSTNAME": "n1",
        }
        self._environment = os.environ | self._settings | {"LD_LIBRARY_PATH": str(_PROGRAMS)}
        try:
            self._create()
            self.master = self._start("sge_qmaster")
            self._await("qconf", "-sh", saying="n1")
            self._configure()
            self._start("sge_execd")
            self._await("qhost", saying="lx-")
        except BaseException:
            self._stop_daemons()
            raise

    def run(self, name, *words, cwd=None, script=None, check=True):
        command = [_PROGRAMS / name, *words]
        done = subprocess.run(command, cwd=cwd, input=script, env=self._environment, capture_output=True, text=True)
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done.stdout.strip()

    def submit(self, folder, name, script, *options):
        """Submit a script, and return the job's number."""
        reply = self.run("qsub", "-terse", "-cwd", "-N", name, *options, cwd=folder, script=f"{script}\n")
        return reply.partition(".")[0]

    def wait_for_record(self, job, count=1):
        eventually(lambda: self.run("qacct", "-j", job, check=False).count("jobnumber") >= count, 60)

    def cancel_all(self):
        self.run("qdel", "-u", "root", check=False)
        eventually(lambda: not self.run("qstat", check=False), 60)

    def close(self):
        try:
            self.cancel_all()
        finally:
            self._stop_daemons()

    def _write(self, name, text):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def _create(self):
        for name in ("spool", "qmaster/job_scripts", "execd"):
            (self.folder / name).mkdir(parents=True)
        bootstrap = _changed(
            (_SHARED / "default-bootstrap").read_text(),
            admin_user="none",
            binary_path=_PROGRAMS,
            spooling_params=self.folder / "spool",
            qmaster_spool_dir=self.folder / "qmaster",
        )
        configuration = _changed(
            (_SHARED / "default-configuration").read_text(),
            execd_spool_dir=self.folder / "execd",
            mailer="/bin/true",
            login_shells="none",
            min_uid=0,
            min_gid=0,
            load_report_time="00:00:02",
            reporting_params="accounting=true reporting=false flush_time=00:00:01 accounting_flush_time=00:00:00",
        )
        self._write("default/common/bootstrap", bootstrap)
        self._write("default/common/act_qmaster", "n1\n")
        self.run("spoolinit", "berkeleydb", "libspoolb", self.folder / "spool", "init")
        self.run("spooldefaults.bin", "configuration", self._write("configuration", configuration))
        self.run("spooldefaults.bin", "complexes", _SHARED / "util/resources/centry")
        self.run("spooldefaults.bin", "usersets", _SHARED / "util/resources/usersets")
        self.run("spooldefaults.bin", "managers", "root")
        settings = shlex.join(f"{key}={value}" for key, value in self._settings.items())
        for name in ("qstat", "qacct"):
            script = f'#!/bin/sh\necho "{name} $*" >> {self.calls}\nexec env {settings} {_PROGRAMS / name} "$@"\n'
            self._write(f"bin/{name}", script).chmod(0o755)

    def _configure(self):
        self.run("qconf", "-as", "n1")
        queue = _changed(
            self.run("qconf", "-sq"),
            qname="all.q",
            hostlist="n1",
            slots=16,
            load_thresholds="NONE",
            pe_list="NONE",
            shell="/bin/sh",
        )
        self.run("qconf", "-Aq", self._write("queue", queue + "\n"))
        scheduling = _changed(self.run("qconf", "-ssconf"), schedule_interval="0:0:1", schedd_job_info="true")
        self.run("qconf", "-Msconf", self._write("scheduling", scheduling + "\n"))

    def _start(self, name):
        with (self.folder / "daemons.log").open("ab") as log:
            environment = self._environment | {"SGE_ND": "1"}  # it stays in the foreground
            daemon = subprocess.Popen(
                [_PROGRAMS / name], stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment
            )
        self._daemons.append(daemon)
        return daemon

    def _await(self, *command, saying):
        def answers():
            assert all(daemon.poll() is None for daemon in self._daemons), (self.folder / "daemons.log").read_text()
            return saying in self.run(*command, check=False)

        eventually(answers, 90)

    def _stop_daemons(self):
        for daemon in reversed(self._daemons):
            daemon.kill()
            daemon.wait()
        shutil.rmtree(self.folder, ignore_errors=True)
