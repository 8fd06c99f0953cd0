"""Predicting an outcome from the omics. docs/statistics.md has the method."""
