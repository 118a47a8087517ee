"""`sync --watch`: keeps the cache up to date, and prints notifications."""

import queue
import time
from argparse import Namespace

from expmonitor.charts.compare.filters import Query
from expmonitor.charts.tables import printable
from expmonitor.cli.load_runs import settings_of, workspace_of
from expmonitor.cli.printing import say
from expmonitor.model.errors import ProblemKind
from expmonitor.monitor.host_driver import INTERVAL, Link, Schedule
from expmonitor.monitor.notifications import Notification
from expmonitor.monitor.set_monitor import ExpSetMonitor


def _watch_messages(monitors: ExpSetMonitor) -> set[str]:
    hosts = monitors.hosts
    messages = {message for host in hosts for message in (*host.messages, *host.notes)}
    messages |= {f"{host.name}: live" for host in hosts if host.link == Link.LIVE and host.caught_up}
    faults = ((each.run, fault) for each in monitors.statuses for fault in each.run.faults)
    return messages | {run.located(fault) for run, fault in faults if fault.kind != ProblemKind.BEING_WRITTEN}


def watch(args: Namespace) -> int:
    """Poll until the user interrupts it, or until every host needs the user."""
    workspace, locations = workspace_of(args)
    query = Query(workspace.where)
    events: queue.SimpleQueue[Notification | None] = queue.SimpleQueue()
    schedule = Schedule(args.interval or INTERVAL, args.offline)
    monitors = ExpSetMonitor.at(locations, settings_of(args, workspace), schedule=schedule)
    printed: set[str] = set()
    try:
        monitors.start(lambda: events.put(None), events.put)
        while True:
            notification = events.get()
            if notification and (name := workspace.annotations(notification.run.location).name):
                notification = notification._replace(label=name)
            if notification and not args.no_notices and query.admits(notification.run, notification.label):
                print(printable(f"{time.strftime('%H:%M:%S')} {notification.title}. {notification.detail}"), flush=True)
            hosts = monitors.hosts
            messages = _watch_messages(monitors)
            for message in sorted(messages - printed):
                say(message)
            printed = messages
            if hosts and all(host.stuck for host in hosts):
                say("Watching has stopped, since every host needs your attention. Run the command again to log in.")
                return 1
    finally:
        monitors.close()
