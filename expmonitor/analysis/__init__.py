"""Pure numerics on arrays and frozen runs."""
