"""File formats that several families share. Nothing here claims a run."""
