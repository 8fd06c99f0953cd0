"""Omic tables: filtering, aligning and transforming them, with a record of what was dropped."""
