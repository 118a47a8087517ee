"""The window: the only package that imports Qt. Everything here belongs to the GUI thread unless it says otherwise."""
