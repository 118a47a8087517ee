"""The jobs that iterate: refinements, classifications and initial models."""
