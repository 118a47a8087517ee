"""Defines, parses and checks the commands' arguments.

Whatever loads numpy is imported only for the options that need it, so that a login can start before that.
"""

import argparse
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NoReturn, TypeVar

from expmonitor.model.errors import MonitorError
from expmonitor.model.location import has_password, host_has_password, parse_location
from expmonitor.model.redaction import redact_text
from expmonitor.version import VERSION

T = TypeVar("T")

_SUMMARIES = {
    "demo": "open the window on synthetic data: live reconstructions, a RELION project and a sweep",
    "list": "print a row for each run; with no location, list the cached runs",
    "sync": "download runs into the cache",
    "export": "write data or a figure, in the format that the suffix of FILE names",
    "compare": "rank runs by their results, with the parameters that differ",
}
_EXAMPLES = {
    "": ["cluster:relion/barrel", "results/ --offline"],
    "demo": ["demo"],
    "list": ["list cluster:sweep --where state=failed", "list --jobs cluster:sweep --json"],
    "sync": ["sync cluster:exp --all-maps", "sync --watch cluster:sweep --alert 'val_acc>0.9'"],
    "export": ["export cluster:sweep --metric val_loss -o loss.pdf", "export cluster:sweep -o report.html"],
    "compare": ["compare cluster:sweep --metric val_loss --group-by auto"],
}
_LOCATIONS = (
    "a folder, file or glob; [user@]host:path; ssh://user@host:port/path; or mongodb://host/database. "
    "Folders are searched for runs"
)
_CM = {"cm": 1.0, "mm": 0.1, "in": 2.54}


class _Parser(argparse.ArgumentParser):
    """An argument parser whose error messages hide any argument that may contain a password or a token."""

    words: Sequence[str] = ()

    def error(self, message: str) -> NoReturn:
        for before, word in zip(["", *self.words], self.words, strict=False):
            address = re.search(r"(?<![\w+.])(?!ssh:|mongodb)([a-z][\w+.]*://).+", word, re.DOTALL | re.IGNORECASE)
            if address or before == "--notify":  # An alert address is a secret as a whole.
                secret, shown = (address[0], f"{address[1]}…") if address else (word, "…")
                message = message.replace(repr(secret)[1:-1] or shown, shown).replace(secret or shown, shown)
            if re.search(":.*@", word, re.DOTALL) and not word.startswith("/"):
                for part in (word, word.partition("=")[2] if word.startswith("--") else word):
                    message = message.replace(repr(part), "'…'").replace(part or word, "…")
        super().error(redact_text(message))


def _via(text: str) -> str:
    if host_has_password(text) or has_password(f"{text}:"):
        raise argparse.ArgumentTypeError("write user@host without a password: you are asked for it when it is needed")
    return text


def _checked(convert: Callable[[str], T], holds: Callable[[T], bool], wanted: str) -> Callable[[str], T]:
    """Return an argparse type that converts a value and checks it. `wanted` describes a valid value."""

    def read(text: str) -> T:
        try:
            if holds(value := convert(text)):
                return value
        except MonitorError as error:
            raise argparse.ArgumentTypeError(str(error)) from None
        except ValueError:
            pass  # the message below says what is wanted
        raise argparse.ArgumentTypeError(f"{text!r} is not {wanted}")

    return read


def _lazily(name: str) -> Callable[[Any], Any]:
    """Return a stand-in for the function or class "module:name" of this package, which imports it when it is called."""
    return lambda value: resolve_name(f"expmonitor.{name}")(value)


_query = _lazily("charts.compare.filters:Query")


def _size(text: str) -> tuple[float, float]:
    if not (match := re.fullmatch(r"([\d.]+) *[x×] *([\d.]+) *(cm|mm|in)?", text.lower())):
        raise ValueError(text)
    return float(match[1]) * _CM[match[3] or "cm"], float(match[2]) * _CM[match[3] or "cm"]


def _limits(text: str) -> tuple[float | None, float | None]:
    low, high = (float(end) if end else None for end in text.split(":"))
    return low, high


def _output(*suffixes: str) -> Callable[[str], str]:
    wanted = f"-, or a file that ends in {', '.join(suffixes)}"
    return _checked(str, lambda text: text == "-" or Path(text).suffix.lower() in suffixes, wanted)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _add_common(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--offline", action="store_true", help="use only the cache, without connecting to any host")
    add("--cache-dir", metavar="DIR", help="the cache folder (default: $EXPMONITOR_CACHE_DIR, or in your data folder)")
    config = os.environ.get("EXPMONITOR_SSH_CONFIG")
    add("--ssh-config", metavar="FILE", default=config, help="read this file instead of ~/.ssh/config")
    add("--transport", choices=("auto", "openssh", "paramiko"), help="the SSH client (default: $EXPMONITOR_TRANSPORT)")
    add("--no-scheduler", action="store_true", help="do not query the job scheduler; infer states from files alone")
    pattern = _checked(str, lambda text: not text or bool(_lazily("readers.logs.pattern:Pattern")(text)), "a pattern")
    add("--pattern", metavar="REGEX", type=pattern, help="read metrics from logs by named groups; the group step is x")
    add("--verbose", action="store_true", help="log in detail, also to standard error, and print the log file's path")
    add("--via", metavar="SSHHOST", type=_via, help="connect to MongoDB through this SSH host")
    query = _checked(str, lambda text: bool(_query(text)), "a filter")
    about = "keep only the runs that match, as in 'lr<0.01 state=finished'"
    add("--where", metavar="FILTER", type=query, action="append", default=[], help=about)


def _add_watching(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    seconds = _checked(float, _lazily("workspace.workspace:is_interval"), "between 0.1 and 86400 seconds")
    add("--interval", metavar="SECONDS", type=seconds, help="the time between polls (default: 5)")
    add("--no-notices", action="store_true", help="do not notify when a run ends, stalls or logs NaN")


def _address(text: str) -> str:
    from expmonitor.monitor.alert_delivery import service_at

    service_at(text)
    return text


def _add_alerts(parser: argparse.ArgumentParser) -> None:
    add = partial(parser.add_argument, action="append")
    address, query = _checked(_address, bool, ""), _checked(str, lambda text: bool(_query(text).terms), "a filter")
    add("--notify", metavar="URL", type=address, help="send alerts to this Apprise address; repeatable")
    add("--on-alert", metavar="COMMAND", help="run this command with each alert as JSON on its standard input")
    add("--alert", metavar="FILTER", type=query, help="alert when a run begins to pass this, as in 'val_acc>0.9'")


def _add_export(parser: argparse.ArgumentParser) -> None:
    from expmonitor.analysis.curves.groups import BANDS, CENTRES
    from expmonitor.charts.catalogue import names_without_arguments
    from expmonitor.charts.chart import are_rising
    from expmonitor.charts.compare.results import REDUCTIONS, checked_statistic
    from expmonitor.charts.tables import TABLE_FORMATS
    from expmonitor.export.files import DATA, FIGURES, REPORT

    add = parser.add_argument
    flag, repeatable = partial(add, action="store_true", default=None), partial(add, action="append", default=[])
    output = _output(*dict.fromkeys([*DATA, *FIGURES, *TABLE_FORMATS, REPORT]))
    add("-o", "--output", metavar="FILE", required=True, type=output, help="the file; .html is a report, - prints CSV")
    charts = ", ".join(names := names_without_arguments())
    chart = _checked(str, names.__contains__, f"a chart. Choose from: {charts}")
    repeatable("--chart", metavar="NAME", type=chart, help=f"export a named chart; repeatable. One of: {charts}")
    add(
        "--mask",
        metavar="FILE",
        help="for the half-map and directional FSC, a mask file, or auto for a soft automatic mask",
    )
    add("--table", metavar="NAME", help="export a table, such as micrographs or classes; FILE may also be .md or .tex")
    repeatable("--metric", metavar="GLOB", help="export these metrics (default: all, or the Overview's for a figure)")
    axes = "step (default), epoch, samples, time or active (both in hours), clock-time (Unix seconds), or a metric"
    add("--x", metavar="AXIS", help=f"the x axis: {axes}")
    whole = _checked(int, lambda value: value >= 1, "a whole number of at least 1")
    add("--smooth", metavar="N", type=whole, help="smooth with the mean of the last N points")
    flag("--ema", help="smooth with a debiased exponential average instead of the mean")
    flag("--all-points", help="include the points that a restart superseded")
    about = "average the runs that agree in this parameter; auto averages over seeds"
    add("--group-by", metavar="PARAM", type=_names, action="extend", help=about)
    add("--centre", "--center", choices=CENTRES, help="the statistic for a group's line (default: mean)")
    add("--band", choices=BANDS, help="the band around a group's line (default: sd)")
    add = parser.add_argument_group("figures").add_argument
    size = _checked(_size, lambda sides: all(3 <= side <= 200 for side in sides), "a size from 3x3 to 200x200 cm")
    add("--size", metavar="WxH", type=size, help="the figure's size in cm, or with a unit as in 7x4in")
    add("--dpi", type=whole, default=300, help="the resolution in dots per inch (default: 300)")
    add("--together", action="store_true", help="draw all metrics on one chart")
    add("--log-y", action="store_true", default=None, help="use a logarithmic y axis")
    add("--ignore-outliers", action="store_true", default=None, help="fit the y axis to the values without outliers")
    limits = _checked(_limits, are_rising, "a rising range such as 0:10 or :10")
    for axis in "xy":
        add(f"--{axis}lim", metavar="LOW:HIGH", type=limits, help=f"the range of {axis}; either end may be left out")
    add("--slices", action="store_true", help="draw the central slices of each run's map")
    add("--preview", action="store_true", help="with --slices, download only those slices of a remote map")
    add = parser.add_argument_group("parameter against result").add_argument
    add("--versus", metavar="PARAM", help="plot each run's result against this parameter")
    add("--series", metavar="PARAM", default="", help="draw a line for each value of this parameter")
    statistic = _checked(partial(checked_statistic, words=("last", "best", "min", "max")), bool, "a statistic")
    about = "a run's result: last (default), best, min, max, or last:N for the mean of its last N points"
    add("--of", metavar="VALUE", type=statistic, default="last", help=about)
    add("--reduce", choices=list(REDUCTIONS), default="mean", help="how repeated runs are combined (default: mean)")
    add("--baseline-x", metavar="VALUE", default="", help="divide each series by its value at this x")
    add("--baseline-series", metavar="VALUE", default="", help="divide every series by this one")
    add("--bars", action="store_true", help="draw bars instead of lines")


def _check_export(args: argparse.Namespace) -> None:
    from expmonitor.charts.tables import TABLE_FORMATS
    from expmonitor.export.files import DATA, FIGURES, REPORT

    text_tables = [suffix for suffix in TABLE_FORMATS if suffix not in DATA]
    asked = [name for name in ("chart", "table", "metric", "slices", "versus") if getattr(args, name)]
    if len(asked) > 1 and asked[0] in ("chart", "table"):
        args.error(f"--{asked[0]} cannot be combined with --{asked[1]}. Export them one at a time")
    if args.preview and not args.slices:
        args.error("--preview shows only slices. Add --slices")
    with suppress(OSError):  # one of the two does not exist
        if args.workspace and Path(args.output).samefile(args.workspace):
            args.error(f"{args.output} is the workspace, so it is not replaced. Choose another name")
    suffix = Path(args.output).suffix.lower()
    if asked and suffix == REPORT:
        args.error(
            f"a report chooses its own charts and tables. Leave out --{asked[0]}, or choose another kind of file"
        )
    if args.table and suffix in FIGURES:
        args.error(f"--table cannot be saved as a figure. Give a file that ends in {', '.join((*DATA, *text_tables))}")
    if not args.table and suffix in text_tables:
        args.error(f"only --table writes {suffix}. Give a file that ends in {', '.join((*DATA, *FIGURES))}")


def _check_sync(args: argparse.Namespace) -> None:
    if not args.watch and (args.notify or args.on_alert or args.alert):
        args.error("alerts are sent only while watching. Add --watch")


def _add_compare(parser: argparse.ArgumentParser) -> None:
    from expmonitor.charts.compare.results import checked_statistic
    from expmonitor.charts.tables import TABLE_FORMATS

    add = parser.add_argument
    repeatable = partial(add, action="append", default=[])
    repeatable("--metric", metavar="NAME", help="show this metric; repeatable. The first one ranks the runs")
    add("--goal", choices=("min", "max"), help="which way the first metric is better (default: guessed from its name)")
    about = "a run's result: last, best, or last:N for the mean of its last N points (default: best; last for groups)"
    add("--of", metavar="VALUE", type=_checked(checked_statistic, bool, "a statistic"), help=about)
    repeatable("--at-best", metavar="NAME", help="show this metric's value at the first metric's best step")
    about = "print a row for each group of runs that agree in this parameter; auto averages over seeds"
    add("--group-by", metavar="PARAM", type=_names, action="extend", default=[], help=about)
    add("--scaling", choices=("strong", "weak"), help="print the scaling table of DLBS benchmarks instead")
    add("-o", "--output", metavar="FILE", type=_output(*TABLE_FORMATS), help="write .csv, .md or .tex; - prints CSV")


def _parser(command: str, words: Sequence[str]) -> argparse.ArgumentParser:
    others = "commands:\n" + "".join(f"  {name:9}{summary}\n" for name, summary in _SUMMARIES.items())
    parser = _Parser(
        prog=f"expmonitor {command}".strip(),
        description=_SUMMARIES.get(command, f"Open the window on these runs.\n\n{others}"),
        epilog="examples:" + "".join(f"\n  expmonitor {example}" for example in _EXAMPLES[command]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.words = words
    parser.set_defaults(command=command, workspace=None, all_maps=False, expr=[], error=parser.error)
    parser.set_defaults(notify=[], on_alert=[], alert=[], connections={})
    if command != "demo":
        parser.add_argument("locations", metavar="LOCATION", nargs="*", help=_LOCATIONS)
        parser.add_argument("--workspace", metavar="FILE", type=Path, help="load the runs and the view from this file")
    _add_common(parser)
    if not command:
        parser.add_argument("--version", action="version", version=f"expmonitor {VERSION}")
        parser.add_argument("--add-launcher", action="store_true", help="add expmonitor to your applications, and exit")
        shells, about = ("bash", "zsh", "fish", "powershell"), "print the code that sets up completion in this shell"
        parser.add_argument("--completion", choices=shells, help=about)
    if command in ("", "demo", "sync"):
        _add_watching(parser)
    if command in ("", "sync"):
        _add_alerts(parser)
    if command in ("list", "compare"):
        parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    if command == "list":
        parser.add_argument("--jobs", action="store_true", help="list your jobs on these hosts instead of runs")
    if command == "sync":
        parser.add_argument("--watch", action="store_true", help="keep polling, and print notifications")
        parser.add_argument("--all-maps", action="store_true", help="also download checkpoints and every map")
    if command in ("export", "compare"):
        derived = _checked(_lazily("charts.curves.derived:definition"), bool, "NAME=EXPRESSION")
        about = "define a derived metric, as in 'gap=val_loss - train_loss'; repeatable"
        parser.add_argument("--expr", metavar="NAME=EXPRESSION", type=derived, action="append", help=about)
    if command == "export":
        _add_export(parser)
    if command == "compare":
        _add_compare(parser)
    return parser


def _with_negative_limits(argv: Sequence[str]) -> list[str]:
    """Rewrite `--ylim -1:1` as `--ylim=-1:1`, since argparse would take the value for an option."""
    words: list[str] = []
    for word in argv:
        if words and words[-1] in ("--xlim", "--ylim") and re.match(r"-[\d.]", word):
            words[-1] += f"={word}"
        else:
            words.append(word)
    return words


def _command_in(words: Sequence[str]) -> str:
    """Return the command, or "" for the window. Exit with a suggestion if the command is mistyped."""
    common = _Parser(prog="expmonitor", add_help=False, allow_abbrev=False)
    common.words = words
    _add_common(common)
    first = next(iter(common.parse_known_args(words)[1]), "")
    if first in _SUMMARIES:
        return first
    if first.isalpha() and not os.path.lexists(first) and (meant := get_close_matches(first.lower(), _SUMMARIES)):
        _parser("", words).error(f"{first} is not a command. Did you mean {meant[0]}? For a folder, write ./{first}")
    return ""


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """Return the parsed arguments, or exit with status 2 if they are invalid."""
    if "_ARGCOMPLETE" in os.environ:  # the shell asks for completions
        from expmonitor.cli.completion import complete

        typed = os.environ["COMP_LINE"][: int(os.environ["COMP_POINT"])].split(" ")[1:-1]
        command = next(filter(_SUMMARIES.__contains__, typed), "")
        complete(_parser(command, ()), () if command else _SUMMARIES)
    words = _with_negative_limits(argv)
    if command := _command_in(words):
        words.remove(command)
    # Intermixed parsing mishandles "--", after which every word is a location.
    end = words.index("--") if "--" in words else len(words)
    args = _parser(command, words).parse_intermixed_args(words[:end])
    try:
        locations = list(map(parse_location, [*getattr(args, "locations", []), *words[end + 1 :]]))
    except MonitorError as error:
        args.error(str(error))
    args.locations = [
        replace(each, via=args.via) if args.via and each.kind == "mongodb" else each for each in locations
    ]
    if command in ("sync", "export", "compare") and not (args.locations or args.workspace):
        args.error("give at least one LOCATION, or --workspace")
    if command == "export":
        _check_export(args)
    if command == "sync":
        _check_sync(args)
    if command == "compare" and args.scaling and (args.group_by or args.at_best):
        args.error("--scaling prints a different table. Leave out --group-by and --at-best")
    if args.ssh_config not in (None, "none") and not os.path.exists(args.ssh_config):
        args.error(f"the ssh config {args.ssh_config} does not exist")
    return args
