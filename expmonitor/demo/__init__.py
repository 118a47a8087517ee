"""The demo: synthetic experiments, served by a read-only SSH server on this computer."""
