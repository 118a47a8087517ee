import os
import re
import subprocess
import sys
from dataclasses import replace

from PyQt5 import sip
from PyQt5.QtCore import Qt
from support import ROOT, program
from support.postprocessing import write_postprocess
from support.writers import write_cryo

from expmonitor.charts.tables import ReportTable
from expmonitor.gui.shell.window import Window
from expmonitor.gui.start import StartOptions
from expmonitor.gui.widgets.table import TableView
from expmonitor.monitor.log_file import log_path
from expmonitor.version import VERSION


def test_help_gives_the_keys_the_version_and_the_log_file(opened):
    user = opened()
    user.act("keys")
    table = (dialog := user.dialog()).table
    rows = {item.text(0): item.text(1) for item in map(table.topLevelItem, range(table.topLevelItemCount()))}
    assert rows["Export"] == "Ctrl+E" and rows["Enlarge a chart"] == "Double-click" and all(rows.values())
    dialog.accept()
    user.act("about")
    text = user.dialog().text.text()
    assert f"expmonitor {VERSION}" in text and str(log_path()) in text


def test_every_action_of_every_chart_is_in_the_menu_bar(runs, opened):
    user = opened(write_cryo(runs))
    panel, menu = user.tab("Metrics"), user.window.menus.charts
    user.until(lambda: panel.cards() and all(card.chart for card in panel.cards()))
    menu.aboutToShow.emit()
    offered = {each.text(): [action.text() for action in each.menu().actions()] for each in menu.actions()}
    assert offered == {card.title.text(): list(card.menu_actions()) for card in panel.cards()}
    next(each for each in menu.actions()[0].menu().actions() if each.text() == "Pin to Overview").trigger()
    assert len(user.model.pinned) == 1


def test_offline_is_said_across_the_window_until_it_is_live(runs, opened):
    user = opened(write_cryo(runs), offline=True)
    strip = user.window.offline_strip
    assert strip.isVisible()
    strip.go_live.click()
    assert not strip.isVisible() and not user.window.bridge.monitors.schedule.offline
    user.act("live")
    assert strip.isVisible()


def test_a_desktop_at_150_per_cent_is_drawn_at_that_scale():
    script = "from expmonitor.gui.app import application; app = application(); print(app.devicePixelRatio())"
    command = [program("xvfb-run"), "-a", sys.executable, "-c", script]
    scaled = os.environ | {"QT_QPA_PLATFORM": "xcb", "QT_FONT_DPI": "144"}
    assert subprocess.run(command, env=scaled, capture_output=True, text=True).stdout == "1.5\n"


def test_the_window_opens_on_an_x_server(runs):
    """Other tests draw off the screen, where Qt never reads its arguments to name a window."""
    script = """
import sys
from PyQt5.QtCore import QTimer
from expmonitor.cli import main
from expmonitor.gui.app import application

app = application()
QTimer.singleShot(0, lambda: (print(app.arguments(), app.platformName()), app.quit()))
sys.exit(main(sys.argv[1:]))
"""
    command = [program("xvfb-run"), "-a", sys.executable, "-c", script, write_cryo(runs)]
    done = subprocess.run(command, env=os.environ | {"QT_QPA_PLATFORM": "xcb"}, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "['expmonitor'] xcb\n")


def test_the_menus_have_what_the_manual_names(opened):
    menus = [each.menu() for each in opened().window.menuBar().actions()]
    offered = {f"{menu.title()} ▸ {action.text()}".replace("&", "") for menu in menus for action in menu.actions()}
    text = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/*.md"))
    named = set(re.findall(r"\*\*(\w+ ▸ [^*]+)\*\*", text))
    assert len(named) >= 5 and named <= offered


def test_ctrl_and_a_number_opens_the_tab_at_that_position(runs, opened):
    user = opened(write_cryo(runs))
    user.tab("Metrics")
    keys = {action.shortcut().toString(): name for name, action in user.window.menus.actions.items()}
    shown = user.tabs()
    assert len(shown) > 3 and [keys.get(f"Ctrl+{number}") for number in range(1, len(shown) + 2)] == [*shown, None]


def in_menus(user):
    menus = [each.menu() for each in user.window.menuBar().actions() if each.isVisible()]
    for menu in menus:
        menu.aboutToShow.emit()
    actions = [action for menu in menus for action in menu.actions() if action.isVisible()]
    assert all(action.isEnabled() for action in actions)
    return {action.iconText() for action in actions}


def test_menus_show_only_what_applies_to_the_tab_in_view(runs, opened):
    user = opened(write_cryo(runs))
    user.tab("Metrics")
    of_curves, of_maps = {"Smooth more", "Collapse or expand all metrics"}, {"Open in ChimeraX", "Reset the surface"}
    assert in_menus(user) & (of_curves | of_maps) == of_curves
    user.tab("Density")
    assert in_menus(user) & (of_curves | of_maps) == of_maps and not user.window.toolbar.span.isVisible()


def test_the_action_list_finds_and_runs_a_command_of_another_tab(runs, opened, qtbot):
    user = opened(write_cryo(runs))
    user.tab("Metrics")
    assert user.window.menus.actions["actions"].shortcut().toString() == "Ctrl+Shift+P"
    user.act("actions")
    dialog = user.dialog()
    qtbot.keyClicks(dialog.search, "latent")
    assert dialog.table.topLevelItemCount() == 0
    qtbot.keyClick(dialog.search, Qt.Key_Return)
    dialog.search.setText("SURFACE the")
    assert [dialog.table.topLevelItem(at).text(0) for at in (0, 1)] == [
        "Enlarge or shrink the surface",
        "Reset the surface",
    ]
    for key in (Qt.Key_Down, Qt.Key_Up, Qt.Key_Return):
        qtbot.keyClick(dialog.search, key)
    user.until(lambda: user.window.tabs.panel.title == "Density" and user.window.map_view.is_surface_enlarged)


def test_no_tab_narrows_the_run_list_or_hides_export_in_a_small_window(runs, opened):
    user = opened(write_cryo(runs / "a"), write_cryo(runs / "b"))
    window = user.window
    user.until(lambda: len(user.model.runs) == 2)
    window.resize(1200, 700)
    user.model.select(user.model.runs[0].run.location)
    user.tab("Metrics")
    width, export = window.run_list.width(), window.toolbar.widgetForAction(window.menus.actions["export"])
    for title in user.tabs():
        user.tab(title)
        assert (window.width(), window.height(), window.run_list.width()) == (1200, 700, width), title
        assert export.isVisible(), title


def test_a_table_shows_long_headings_and_names_whole(runs, opened):
    user = opened(write_cryo(runs))
    heading, name = "validation/mean_average_precision_at_50 last", "accelerator_config/gradient_accumulation"
    table = TableView(user.window.workers.tables)
    table.setParent(user.window)
    table.resize(1000, 300)
    table.show_table(lambda: ReportTable(("run", heading, "state"), ((name, 1, "failed"),)))
    user.until(lambda: table.as_shown().rows)
    assert all(table.columnWidth(at) > table.fontMetrics().width(text) for at, text in enumerate((name, heading)))


def test_the_first_window_leaves_room_for_its_frame(setup):
    window = Window(StartOptions(setup(), ()))
    size, screen = window.size(), window.screen().availableSize()
    window.close()
    sip.delete(window)
    assert size.width() < screen.width() and size.height() <= screen.height() - 40


def test_a_long_note_of_a_chart_takes_a_second_line(runs, opened):
    user = opened(write_cryo(runs))
    panel = user.tab("Metrics")
    user.until(lambda: panel.cards() and panel.cards()[0].chart)
    card, note = panel.cards()[0], "not logged by the first and the second run of the sweep"
    card.resize(360, 300)
    card.show_result(replace(card.chart, notes=(note,)))
    lines = card.subtitle.text().split("\n")
    assert len(lines) == 2 and note in " ".join(lines)


def test_there_is_no_smoothing_above_an_fsc(runs, opened):
    job = write_postprocess(runs / "PostProcess/job002")
    user = opened(job)
    panel = user.tab("Overview")
    user.until(
        lambda: any(card.chart and card.chart.title == "Half-map FSC (masked, by the job)" for card in panel.cards())
    )
    assert "Smooth more" not in in_menus(user) and not user.window.toolbar.span.isVisible()
