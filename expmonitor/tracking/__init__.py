"""Joins sources to readers: finds the runs at a location, keeps their copies fresh, and judges their state."""
