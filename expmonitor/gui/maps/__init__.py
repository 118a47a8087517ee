"""Widgets that show maps."""
