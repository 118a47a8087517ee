"""Draws a chart in the window."""
