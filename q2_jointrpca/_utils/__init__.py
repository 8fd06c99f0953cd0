"""Helpers that are not particular to any analysis."""
