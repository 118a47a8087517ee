"""The graph of a project's jobs."""
