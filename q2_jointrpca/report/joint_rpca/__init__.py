"""The summarize page."""
