"""Saves the HTML report from the window."""

from pathlib import Path

from PyQt5.QtWidgets import QWidget

from expmonitor.gui.services import Services
from expmonitor.gui.widgets.forms import ask_path


def ask_to_save_report(parent: QWidget, services: Services) -> None:
    """Ask for a file, and write the report on the selected summary's runs, or else on all listed runs."""
    monitors, workers, messages = services.bridge.monitors, services.workers, services.messages
    workspace, scope = services.model.snapshot(), services.model.context.scope

    def save_to(path: Path) -> None:
        def write(_: object) -> None:
            workers.save(path, lambda: monitors.build_report(workspace, scope).save(path))

        messages.show_status("Writing the report…")
        workers.downloads.submit(path, lambda: monitors.fetch_for_report(workspace, scope), messages.or_report(write))

    ask_path(parent, "Save the report", "report.html", "Web page (*.html)", save_to)
