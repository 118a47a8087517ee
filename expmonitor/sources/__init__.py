"""Where runs live, and the cache that keeps a copy of them. Nothing here knows a format."""
