"""cryoDRGN's training runs, read through `expmonitor.plugin` alone."""
