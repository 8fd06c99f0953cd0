"""Simulators, real studies and metrics that tests and benchmarks share. Not installed."""
