"""Conversion of tables and metadata to the arrays that a solver takes."""
