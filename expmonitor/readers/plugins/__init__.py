"""Formats that are written against `expmonitor.plugin`."""
