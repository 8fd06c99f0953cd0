"""Formatting values for errors, warnings and reports."""

from collections.abc import Collection
from importlib.metadata import version
from itertools import islice


def format_truncated_list(items: Collection, max_items: int = 3) -> str:
    """Quote the first `max_items` of `items`, and count the rest: ``'a', 'b', 'c' and 7 more``."""
    text = ", ".join(repr(str(item)) for item in islice(items, max_items))
    return text if len(items) <= max_items else f"{text} and {len(items) - max_items:,} more"


def format_count(count: int, noun: str) -> str:
    """Format `count` with `noun` in the singular or plural: ``1 sample``, ``1,200 samples``."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_software_version() -> str:
    return f"q2-jointrpca {version('q2-jointrpca')}"
