"""Statistical tests that allow for a study's design. docs/statistics.md has the methods."""
