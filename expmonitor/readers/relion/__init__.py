"""RELION 3.0 to 5."""
