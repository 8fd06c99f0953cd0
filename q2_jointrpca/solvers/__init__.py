"""Numerical algorithms on arrays. They use no IDs, files, console output or QIIME 2."""
