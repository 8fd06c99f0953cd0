"""Migrations of headers from earlier format versions to the current schema.

A migration describes what a release wrote, so it uses no other code of the package.
"""

import re

# The prefix of each warning of version 1, by code. A named group is an integer value.
_WARNINGS_OF_VERSION_1 = {
    "not-converged": r"The fit did not converge in (?P<iterations>\d+) iterations",
    "no-axis": r"No axis stands above",
    "gradient": r"One gradient dominates",
    "no-factor": r"No factor stands above",
    "more-factors": r"n_components='auto' stops at (?P<rank>\d+)",
    "empty-samples": r"(?P<n_samples>[\d,]+) samples? with too few counts",
}


def migrate_record(header: dict) -> dict:
    """Update the record of `header` in place to the current version, and return it."""
    if header["version"] <= 1:
        _migrate_version_1(header["kind"], header["record"])
    # Version 3 only added fields that have defaults, and new warning codes.
    return header["record"]


def _migrate_version_1(kind: str, record: dict) -> None:
    """Convert warning messages to codes, and a rotated model's VSP settings to its own."""
    if kind in ("JointRPCAModel", "VSPModel"):
        record["cautions"] = [_parse_warning(message) for message in record.pop("notes")]
    if kind == "VSPModel" and record["scaling"] is None:
        keys = ("kaiser_normalize_u", "kaiser_normalize_v")
        record["rotation"] = {key: record["settings"][key] for key in keys}
        record["settings"] = None


def _parse_warning(message: str) -> dict:
    for code, pattern in _WARNINGS_OF_VERSION_1.items():
        if match := re.match(pattern, message):
            values = {name: int(text.replace(",", "")) for name, text in match.groupdict().items()}
            return {"code": code, "values": values}
    return {"code": "text", "values": {"text": message}}
