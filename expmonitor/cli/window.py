"""The command that opens the window, with its options that set up a launcher and shell completion."""

from argparse import Namespace

from expmonitor.cli.load_runs import settings_of
from expmonitor.cli.watch import alert_options
from expmonitor.gui.start import StartOptions, launch, qt_module


def window(args: Namespace) -> int:
    """Open the window, and return the exit status when it closes."""
    if getattr(args, "completion", None):
        from expmonitor.cli.completion import shell_code

        print(shell_code(args.completion))
        return 0
    if getattr(args, "add_launcher", False):
        print(qt_module("shell.launcher").add_launcher())
        return 0
    start = StartOptions(
        settings_of(args),
        tuple(args.locations),
        args.workspace,
        " ".join(args.where),
        args.offline,
        args.interval,
        not args.no_notices,
        demo=args.command == "demo",
        alerts=alert_options(args),
    )
    return launch(start)
