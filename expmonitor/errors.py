"""The errors that every layer raises."""


class MonitorError(Exception):
    """A failure whose message is fit for a user: what, why, and what to do about it."""
