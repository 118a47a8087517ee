"""Training logs under the user's own metric names."""
