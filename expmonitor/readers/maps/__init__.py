"""Maps of no job."""
