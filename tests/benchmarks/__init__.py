"""expmonitor beside its peers, through its real code paths. Run by scripts/bench."""
