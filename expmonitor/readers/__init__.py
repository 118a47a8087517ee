"""A package for each family of formats. A reader sees listings and local files, never a connection."""
