"""A job's log that lies in no run."""
