"""Skillward against its peers: `python -m benchmarks [SUITE...] [--quick]`."""
