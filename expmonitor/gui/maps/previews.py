"""Turns what the views of maps are showing into requests for previews."""

from collections.abc import Callable, Iterable

from PyQt5.QtCore import QEvent, QObject
from PyQt5.QtWidgets import QWidget

from expmonitor.gui.widgets.builders import single_shot_timer
from expmonitor.model.previews import File, InView, PreviewRequest

REST_MS = 1000  # how long the view must stay unchanged before its maps are downloaded whole


class PreviewRequests(QObject):
    """Merges what all visible widgets need of a file into one request, since a request replaces the last."""

    def __init__(self, send: Callable[[File, PreviewRequest], None], parent: QObject) -> None:
        super().__init__(parent)
        self._send = send
        self._views: dict[QWidget, tuple[InView, ...]] = {}
        self._sent: dict[File, PreviewRequest] = {}
        self._is_playing = False
        self._update_timer = single_shot_timer(self, 0, lambda: self._update(has_rested=False))
        self._rest_timer = single_shot_timer(self, REST_MS, lambda: self._update(has_rested=not self._is_playing))

    def show(self, widget: QWidget, parts: Iterable[InView]) -> None:
        """Record the parts that a widget shows, in place of those that it showed before."""
        before, now = self._views.get(widget), tuple(parts)
        if now == (before or ()):
            return
        if before is None:
            widget.installEventFilter(self)
        self._views[widget] = now
        self._update_timer.start(0)

    def set_playing(self, is_playing: bool) -> None:
        """Hold back whole downloads while the timeline plays."""
        self._is_playing = is_playing
        self._rest_timer.start(REST_MS)

    def has_arrived(self, file: File) -> bool:
        """Return whether every part of this map that is in view can be drawn."""
        parts = [each for each in self._visible() if each.file == file]
        return bool(parts) and all(each.has_arrived for each in parts)

    def eventFilter(self, widget: QObject, event: QEvent) -> bool:
        if event.type() in (QEvent.Type.Show, QEvent.Type.Hide):
            self._update_timer.start(0)
        return False

    def _visible(self) -> list[InView]:
        return [each for widget, parts in self._views.items() if widget.isVisible() for each in parts]

    def _update(self, has_rested: bool) -> None:
        planes: dict[File, set[tuple[int, float]]] = {}
        visible = self._visible()
        surfaces = {each.file for each in visible if each.coarse}
        for each in visible:
            planes.setdefault(each.file, set()).update(each.planes)
        for file in self._sent.keys() - planes.keys():
            if not self._sent.pop(file).whole:  # a download goes on when the user looks elsewhere
                self._send(file, PreviewRequest())
        for file, shown in planes.items():
            last = self._sent.get(file)
            whole = has_rested or bool(last and last.whole)
            request = PreviewRequest(tuple(sorted(shown, reverse=True)), file in surfaces, whole)
            if request != last:
                self._sent[file] = request
                self._send(file, request)
                self._rest_timer.start(REST_MS)
