"""Logs that lie in no run, and the metrics that jobs print."""
