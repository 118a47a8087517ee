"""The Density tab's ways of looking: one map, its classes, several runs, or a difference."""

from expmonitor.gui.maps.views.base import MapView
from expmonitor.gui.maps.views.difference import Difference
from expmonitor.gui.maps.views.gallery import Gallery
from expmonitor.gui.maps.views.one_map import OneMap
from expmonitor.gui.maps.views.side_by_side import SideBySide

__all__ = ["Difference", "Gallery", "MapView", "OneMap", "SideBySide"]
