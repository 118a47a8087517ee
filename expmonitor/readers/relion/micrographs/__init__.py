"""The jobs that process micrographs or tilt series: motion correction, CTF estimation, picking and alignment."""
