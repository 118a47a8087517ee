"""A server that asks for a password and then a code, which sshd can do only through PAM."""

import os
import socket
import subprocess
import threading
import time
from contextlib import suppress

import paramiko

from support import program
from support.sshd import make_key

PASSWORD, CODE = "correct horse", "424242"


class _Login(paramiko.ServerInterface):
    def __init__(self, server):
        self._server, self._answers = server, []

    def get_allowed_auths(self, username):
        wants_password = self._server.password and self._server.password not in self._server.answers
        return "password,keyboard-interactive" if wants_password else "keyboard-interactive"

    def check_auth_password(self, username, password):
        self._server.answers.append(password)
        return paramiko.AUTH_PARTIALLY_SUCCESSFUL if password == self._server.password else paramiko.AUTH_FAILED

    def check_auth_interactive(self, username, submethods):
        self._answers = []
        return paramiko.InteractiveQuery("", "", ("Cluster password: ", False))

    def check_auth_interactive_response(self, responses):
        self._answers += responses
        self._server.answers += responses
        if len(self._answers) == 1:
            return paramiko.InteractiveQuery("", "", ("One-time code <6 digits>: ", False))
        right = self._answers == [PASSWORD, CODE]
        self._server.attempts.append(right)
        return paramiko.AUTH_SUCCESSFUL if right else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, number):
        return paramiko.OPEN_SUCCEEDED

    def check_channel_subsystem_request(self, channel, name):
        pipe = subprocess.PIPE
        process = subprocess.Popen([self._server.sftp_server], stdin=pipe, stdout=pipe, bufsize=0)

        def inward():
            with process:
                while data := channel.recv(65536):
                    process.stdin.write(data)

        def outward():
            with suppress(OSError, ValueError, EOFError):
                while data := process.stdout.read(65536):
                    channel.sendall(data)

        for pump in (inward, outward):
            threading.Thread(target=pump, daemon=True).start()
        return True


class _Scripted(_Login):
    """Each stage is a query and a function that judges its answers; with no query, it is judged at once."""

    def __init__(self, server):
        super().__init__(server)
        self._stages = list(server.stages)

    def check_auth_interactive(self, username, submethods):
        self._server.begun += 1
        return self._stages[0][0] or self.check_auth_interactive_response([])

    def check_auth_interactive_response(self, responses):
        self._server.answers += responses
        self._server.attempts.append(right := self._stages[0][1](responses))
        if not right:
            return paramiko.AUTH_FAILED
        del self._stages[0]
        return paramiko.AUTH_PARTIALLY_SUCCESSFUL if self._stages else paramiko.AUTH_SUCCESSFUL


def typed(prompt, right, instructions=""):
    return paramiko.InteractiveQuery("", instructions, (prompt, False)), lambda answers: answers == [right]


def push(seconds, approved=True, instructions=None):
    query = None if instructions is None else paramiko.InteractiveQuery("", instructions)
    return query, lambda answers: time.sleep(seconds) or approved


class TwoFactor:
    def __init__(self, folder):
        self.stages, self.begun = [], 0  # stages replace the password and the code
        self.password = None  # if set, a first stage takes it by the method "password"
        places = ("/usr/lib/openssh", "/usr/libexec/openssh", "/usr/libexec", "/usr/lib/ssh")
        self.sftp_server = next(filter(os.path.exists, (f"{place}/sftp-server" for place in places)), None)
        self.sftp_server = self.sftp_server or program("sftp-server")
        self._key = paramiko.Ed25519Key(filename=str(make_key(folder / "two_factor_key")))
        self._server = socket.create_server(("127.0.0.1", 0))
        self.attempts, self.answers, self.transports = [], [], []
        (folder / "two_factor_hosts").write_text(f"secure {self._key.get_name()} {self._key.get_base64()}\n")
        self.config = folder / "two_factor_config"
        self.config.write_text(
            f"Host secure\n HostName 127.0.0.1\n Port {self._server.getsockname()[1]}\n HostKeyAlias secure\n"
            f" UserKnownHostsFile {folder}/two_factor_hosts\n PubkeyAuthentication no\n"
        )
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                self.transports.append(transport := paramiko.Transport(self._server.accept()[0]))
                transport.add_server_key(self._key)
                transport.start_server(threading.Event(), (_Scripted if self.stages else _Login)(self))

    def cut(self):
        for transport in self.transports:
            transport.close()

    def close(self):
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()
        self.cut()
