"""A webhook and a mail server on the loopback interface, and a way to pass made-up polls to `Alerts`."""

import email
import email.policy
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from socketserver import StreamRequestHandler, ThreadingTCPServer

from expmonitor.monitor.alert_delivery import AlertSettings
from expmonitor.monitor.alerts import Alerts
from expmonitor.monitor.host_driver import HostStatus, Link
from expmonitor.runs.health import with_alerts
from expmonitor.runs.run_loader import RunStatus
from expmonitor.sync.cache.store import Cache
from expmonitor.workspace.workspace import Workspace

TOKEN = "s3cr3tt0ken"


class _Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.answering.wait()
        if (status := self.server.status) == 200:
            self.server.received.append(message)
        self.send_response(status)
        self.end_headers()

    def log_message(self, *arguments):
        pass


class _Mail(StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                data = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.received.append(email.message_from_bytes(data, policy=email.policy.default))
            self.wfile.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n")


@contextmanager
def _serving(handler, address):
    with ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.received, server.status, server.answering = [], 200, threading.Event()
        server.address = address.format(f"127.0.0.1:{server.server_address[1]}")
        server.answering.set()
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.answering.set()
            server.shutdown()


def webhook(scheme="json"):
    return _serving(_Webhook, f"{scheme}://{{}}/{TOKEN}")


def mail_server():
    return _serving(_Mail, "mailto://{}?from=monitor@example.org&to=me@example.org&smtp=127.0.0.1&mode=insecure")


class Announcer(Alerts):
    """Alerts on the test's cache, which are given runs directly."""

    def __init__(self, **settings):
        self.shown, self.problems = [], []
        super().__init__(Cache().root, self.shown.append, self.problems.append, Workspace().annotations)
        self.configure(AlertSettings(**settings))

    def new_for(self, runs, **host):
        """Return the notifications of one poll."""
        self.shown.clear()
        statuses = [RunStatus(run if run.alerts else with_alerts(run), run.id.place.machine, run.id) for run in runs]
        names = {each.host for each in statuses} or {"cluster"}
        self.check([HostStatus(name, **{"link": Link.LIVE, "caught_up": True} | host) for name in names], statuses)
        return list(self.shown)

    def titles(self, runs, **host):
        """Return the titles of one poll's notifications."""
        return [each.title for each in self.new_for(runs, **host)]
