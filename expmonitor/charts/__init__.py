"""Turns runs and the user's choices into what to draw. The window and the exports draw the same thing."""
