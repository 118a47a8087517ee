"""The Deep Learning Benchmarking Suite."""
