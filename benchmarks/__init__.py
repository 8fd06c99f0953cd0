"""Benchmarks against other tools. `make bench` runs them; docs/benchmarks.md has the results."""
