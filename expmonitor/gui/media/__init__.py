"""Logged pictures and texts in the window."""
