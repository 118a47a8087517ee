"""`sync --watch`: keeps the cache up to date, and prints and sends alerts."""

import queue
import time
from argparse import Namespace

from expmonitor.charts.compare.filters import Query
from expmonitor.cli.load_runs import settings_of, workspace_of
from expmonitor.cli.printing import say
from expmonitor.model.errors import ProblemKind
from expmonitor.model.system import notify
from expmonitor.monitor.alert_delivery import AlertSettings, Destination, checked, load_settings, settings_path
from expmonitor.monitor.alerts import Alerts
from expmonitor.monitor.host_driver import INTERVAL, HostStatus, Link, Schedule
from expmonitor.monitor.notifications import Notification
from expmonitor.monitor.set_monitor import ExpSetMonitor

_DESKTOP = Destination("desktop", "the desktop", lambda notification: notify(notification.title, notification.text))


def alert_options(args: Namespace) -> AlertSettings:
    """Return the alert settings that were given on the command line."""
    return AlertSettings(tuple(args.notify), tuple(args.on_alert), tuple(args.alert))


def _watch_messages(monitors: ExpSetMonitor) -> set[str]:
    hosts = monitors.hosts
    messages = {message for host in hosts for message in (*host.messages, *host.notes)}
    messages |= {f"{host.name}: live" for host in hosts if host.link == Link.LIVE and host.caught_up}
    faults = ((each.run, fault) for each in monitors.statuses for fault in each.run.faults)
    return messages | {run.located(fault) for run, fault in faults if fault.kind != ProblemKind.BEING_WRITTEN}


def watch(args: Namespace) -> int:
    """Poll until the user interrupts it, or until every host needs the user."""
    workspace, locations = workspace_of(args)
    events: queue.SimpleQueue[Notification | str | tuple[HostStatus, ...]] = queue.SimpleQueue()
    schedule, settings = Schedule(args.interval or INTERVAL, args.offline), settings_of(args, workspace)
    monitors = ExpSetMonitor.at(locations, settings, schedule=schedule)
    alerts = Alerts(settings.cache.root, events.put, events.put, workspace.annotations)
    alerts.where = Query(workspace.where)
    if args.no_notices:
        alerts.configure(alert_options(args))
    else:
        desktop = [] if workspace.window.get("notices") == "off" else [_DESKTOP]
        alerts.configure(alert_options(args), checked(load_settings(), f"{settings_path()}, address"), also=desktop)

    def check() -> None:
        alerts.check(hosts := monitors.hosts, monitors.statuses)
        events.put(hosts)

    def show(event: object) -> None:
        if isinstance(event, str):
            say(event)
        elif isinstance(event, Notification) and not args.no_notices:
            print(f"{time.strftime('%H:%M:%S')} {event.title}. {event.text}", flush=True)

    printed: set[str] = set()
    patience = 2.0  # seconds for which the exit waits for alerts to go out
    try:
        monitors.start(lambda: None, check)
        while True:
            show(event := events.get())
            if not isinstance(event, tuple):
                continue
            messages = _watch_messages(monitors)
            for message in sorted(messages - printed):
                say(message)
            printed = messages
            if event and all(host.stuck for host in event):
                say("Watching has stopped, since every host needs your attention. Run the command again to log in.")
                patience = 60.0
                return 1
    finally:
        monitors.close()
        alerts.close(patience)
        while not events.empty():
            show(events.get())
