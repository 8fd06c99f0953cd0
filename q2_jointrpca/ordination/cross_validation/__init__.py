"""Held-out errors, and the selection of the rank."""
