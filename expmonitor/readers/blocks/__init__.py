"""Programs built on Blocks."""
