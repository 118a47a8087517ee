"""The synthetic data of the walk-throughs, for their pictures and their tests."""
