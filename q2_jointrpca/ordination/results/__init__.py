"""Results that are derived from a fitted model."""
