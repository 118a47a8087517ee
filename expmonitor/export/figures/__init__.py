"""Lays out charts as a figure for publication, and draws it with matplotlib."""
