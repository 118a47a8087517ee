"""The parts of the Jobs tab."""
