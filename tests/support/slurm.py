"""A real one-node Slurm on loopback, with everything in one folder."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import eventually, free_port

_PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch")
_ACCOUNTING = ("slurmdbd", "mariadbd")


def require_slurm(accounting):
    """Skips where it cannot run, but never under CI."""
    missing = [name for name in _PROGRAMS + _ACCOUNTING * accounting if not shutil.which(name)]
    why = "Slurm's daemons need root" if os.geteuid() else missing and f"{missing[0]} is missing: run scripts/test"
    if why:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(why)


class Slurm:
    """Programs find it through SLURM_CONF=`conf`. An sshd needs `sshd_option` for that."""

    def __init__(self, accounting=False):
        require_slurm(accounting)
        self.folder = Path(tempfile.mkdtemp(prefix="slurm-"))  # short enough for a socket
        self.folder.chmod(0o755)
        self.conf = self.folder / "slurm.conf"
        self.sshd_option = f"SetEnv SLURM_CONF={self.conf}"
        self.environment = os.environ | {"SLURM_CONF": str(self.conf), "MYSQL_UNIX_PORT": f"{self.folder}/db.sock"}
        self.environment["MARIADB_UNIX_PORT"] = self.environment["MYSQL_UNIX_PORT"]
        self._daemons = []
        try:
            self._start_munge()
            self._configure(self._start_accounting() if accounting else {})
            if accounting:
                self._start("slurmdbd", "-D")
                self._await("sacctmgr", "-n", "list", "cluster")
            self.controller = self._start("slurmctld", "-D")
            self._await("scontrol", "ping", saying="UP")
            self._start("slurmd", "-D", "-N", "n1")
            self._await("sinfo", "-h", "-o", "%T", saying="idle\n")
        except BaseException:
            self._stop_daemons()
            raise

    def run(self, *command, cwd=None, script=None):
        done = subprocess.run(command, cwd=cwd, input=script, env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def submit(self, folder, script, *options):
        """Returns the job's id."""
        folder.mkdir(parents=True, exist_ok=True)
        return self.run("sbatch", "--parsable", *options, cwd=folder, script=f"#!/bin/bash\n{script}\n")

    def wait_for(self, job, state):
        eventually(lambda: set(self.run("squeue", "-h", "-t", "all", "-j", job, "-o", "%T").split()) == {state}, 60)

    def cancel_all(self):
        self.run("scancel", "--user=root", "--quiet")
        eventually(lambda: not self.run("squeue", "-h"), 60)

    def close(self):
        try:
            self.cancel_all()
        finally:
            self._stop_daemons()

    def _stop_daemons(self):
        for daemon in reversed(self._daemons):
            daemon.terminate()
            try:
                daemon.wait(10)
            except subprocess.TimeoutExpired:
                daemon.kill()
                daemon.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _start(self, *command):
        with (self.folder / "daemons.log").open("ab") as log:
            daemon = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self.environment, start_new_session=True
            )
        self._daemons.append(daemon)
        return daemon

    def _await(self, *command, saying=""):
        def answers():
            assert all(daemon.poll() is None for daemon in self._daemons), (self.folder / "daemons.log").read_text()
            done = subprocess.run(command, env=self.environment, capture_output=True, text=True)
            return done.returncode == 0 and saying in done.stdout

        eventually(answers, 90)

    def _write(self, name, settings):
        (self.folder / name).write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        (self.folder / name).chmod(0o600)

    def _start_munge(self):
        self._munge = f"{self.folder}/munge.sock"
        key = self.folder / "munge.key"
        key.touch(0o600)
        key.write_bytes(os.urandom(256))
        files = [f"--{kind}-file={self.folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        self._start("munged", "-F", f"--socket={self._munge}", *files)
        self._await("munge", "-n", "-S", self._munge)

    def _start_accounting(self):
        data, db_socket, port = f"--datadir={self.folder}/db", self.environment["MYSQL_UNIX_PORT"], free_port()
        self.run("mariadb-install-db", "--no-defaults", data, "--user=root", "--skip-test-db")
        self._start("mariadbd", "--no-defaults", data, "--user=root", f"--socket={db_socket}", "--skip-networking")
        self._await("mariadb-admin", "--no-defaults", "-S", db_socket, "ping")
        self._write(
            "slurmdbd.conf",
            {
                "AuthInfo": f"socket={self._munge}",
                "CommunicationParameters": "NoInAddrAny",
                "DbdHost": "localhost",
                "DbdPort": port,
                "PidFile": self.folder / "slurmdbd.pid",
                "SlurmUser": "root",
                "StorageHost": "localhost",
                "StorageType": "accounting_storage/mysql",
                "StorageUser": "root",
            },
        )
        return {
            "JobAcctGatherType": "jobacct_gather/linux",
            "JobAcctGatherFrequency": "task=1",
            "AccountingStorageHost": "127.0.0.1",
            "AccountingStoragePass": self._munge,
            "AccountingStoragePort": port,
            "AccountingStorageType": "accounting_storage/slurmdbd",
        }

    def _configure(self, accounting):
        host = socket.gethostname().partition(".")[0]
        for name in ("state", "spool"):
            (self.folder / name).mkdir()
        settings = {
            "AuthInfo": f"socket={self._munge}",
            "ClusterName": "test",
            "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
            "KillWait": 2,
            "MailProg": "/bin/true",
            "MpiDefault": "none",
            "ProctrackType": "proctrack/linuxproc",  # the others need cgroups
            "ReturnToService": 2,
            "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU",
            "SlurmUser": "root",
            "SlurmctldHost": f"{host}(127.0.0.1)",
            "SlurmctldPidFile": self.folder / "slurmctld.pid",
            "SlurmctldPort": free_port(),
            "SlurmdParameters": "config_overrides",  # so that it may claim more CPUs than it has
            "SlurmdPidFile": self.folder / "slurmd.pid",
            "SlurmdPort": free_port(),
            "SlurmdSpoolDir": self.folder / "spool",
            "StateSaveLocation": self.folder / "state",
            "TaskPlugin": "task/none",
            **accounting,
            "NodeName": f"n1 NodeHostname={host} NodeAddr=127.0.0.1 CPUs=16 RealMemory=1000",
            "PartitionName": "main Nodes=n1 Default=YES MaxTime=1-0 State=UP",
        }
        self._write("slurm.conf", settings)
