"""Dialogs. None blocks: each opens, and reports through a callback."""
