"""Analyses of tables that need no fitted model: differential abundance and outcome prediction."""
