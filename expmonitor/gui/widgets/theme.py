"""Defines the light and dark themes, and applies them to the application."""

from string import Template
from typing import NamedTuple

from PyQt5.QtGui import QColor, QPalette
from PyQt5.QtWidgets import QApplication

from expmonitor.model.files import resource
from expmonitor.model.states import State


class Theme(NamedTuple):
    """Holds the colours of one theme, named by their purpose."""

    window: str
    card: str
    border: str
    faint: str
    grid: str
    text: str
    muted: str
    accent: str
    highlight: str
    warning: str
    running: str
    quiet: str
    failed: str

    def of_state(self, state: State) -> str:
        colours = {State.RUNNING: self.running, State.QUIET: self.quiet, State.FAILED: self.failed}
        return colours.get(state, self.failed if state == State.ABORTED else self.muted)


THEMES = {
    "light": Theme(
        *("#f3f5f7", "#ffffff", "#dde1e6", "#c1c7cd", "#edf0f3", "#1f2933", "#616e7c"),
        *("#0b7fc2", "#e1eff9", "#fff4d6", "#00805d", "#a86500", "#c62828"),
    ),
    "dark": Theme(
        *("#16191d", "#20242a", "#343a42", "#4d555f", "#2b3037", "#e4e7eb", "#9aa5b1"),
        *("#4aa8e0", "#26394a", "#453a1a", "#3ccf9f", "#e6b450", "#ff7b72"),
    ),
}
_current = THEMES["light"]


def theme() -> Theme:
    """Return the current theme."""
    return _current


def system_theme() -> str:
    """Return the name of the theme that matches the desktop."""
    return "dark" if QApplication.palette().window().color().lightness() < 100 else "light"


def apply_theme(name: str) -> None:
    """Apply the named theme to the whole application. An unknown name keeps the current one."""
    global _current
    app = QApplication.instance()
    assert isinstance(app, QApplication)
    _current = chosen = THEMES.get(name, _current)
    palette, role = QPalette(QColor(chosen.card), QColor(chosen.window)), QPalette.ColorRole
    for colour, roles in {
        chosen.text: (role.WindowText, role.Text, role.ButtonText, role.HighlightedText, role.ToolTipText),
        chosen.card: (role.Base, role.Button, role.ToolTipBase),
        chosen.window: (role.Window, role.AlternateBase),
        chosen.highlight: (role.Highlight,),
        chosen.accent: (role.Link,),
        chosen.muted: (role.PlaceholderText,),
    }.items():
        for each in roles:
            palette.setColor(each, QColor(colour))
    for each in (role.WindowText, role.Text, role.ButtonText):
        palette.setColor(QPalette.ColorGroup.Disabled, each, QColor(chosen.faint))
    tick = resource("tick.svg").as_posix()  # A style sheet reads a backslash as an escape.
    sheet = Template(resource("style.qss").read_text(encoding="utf-8")).substitute(chosen._asdict(), tick=tick)
    if sheet != app.styleSheet():
        if not app.styleSheet():  # Setting it again would lay out every widget once more.
            app.setStyle("Fusion")
        app.setPalette(palette)
        app.setStyleSheet(sheet)
