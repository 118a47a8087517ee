"""Starts expmonitor from a checkout."""

from expmonitor.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
