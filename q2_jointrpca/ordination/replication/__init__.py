"""Replication of a model's findings in another cohort."""
