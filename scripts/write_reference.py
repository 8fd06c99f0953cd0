"""Writes the reference of actions from the plugin: ``python scripts/write_reference.py FILE``."""

import sys
from collections import Counter
from pathlib import Path

from qiime2.sdk import PluginManager

# A parameter that more than this many actions share is described once, at the end.
MAX_ROW_REPEATS = 2
HEADER = """# Actions

Generated from the plugin by `make docs`. Names are those of QIIME 2's Artifact API; on the command
line, `n_components` is `--p-n-components`, `tables` is `--i-tables`, `sample_metadata` is
`--m-sample-metadata-file` and `biplot` is `--o-biplot`. `--help` also gives an example.
For the package without QIIME 2, see [Python](python.md).
"""


def format_row(name, spec):
    default = f"`{spec.default!r}`" if spec.has_default() and spec.default is not None else ""
    type_name = str(spec.qiime_type).replace("|", "or")
    # The feature table types depend on the release of q2-types.
    if "MultiOmicTables" in type_name and "FeatureTable" in type_name:
        type_name = "tables" if type_name.startswith("Collection") else "table"
    return f"| `{name}` | {type_name.split(' % Range')[0]} | {default} | {spec.description} |"


def format_table(rows):
    return ["", "| Name | Type | Default | Meaning |", "|---|---|---|---|", *rows, ""]


def format_reference():
    actions = PluginManager().plugins["jointrpca"].actions
    parameters = {
        name: {key: format_row(key, spec) for key, spec in action.signature.parameters.items()}
        for name, action in actions.items()
    }
    row_counts = Counter(row for rows in parameters.values() for row in rows.values())
    shared_rows = {row for row, count in row_counts.items() if count > MAX_ROW_REPEATS}
    lines = [HEADER]
    for name, action in sorted(actions.items()):
        signature = action.signature
        rows = parameters[name]
        shared_names = ", ".join(f"`{key}`" for key, row in rows.items() if row in shared_rows)
        lines += [f"## {name.replace('_', '-')}", "", f"{action.name}. {action.description}"]
        lines += format_table(
            [
                *(format_row(key, spec) for key, spec in signature.inputs.items()),
                *(row for row in rows.values() if row not in shared_rows),
                *(
                    f"| `{key}` | output: {spec.qiime_type} | | "
                    f"{spec.description if spec.has_description() else 'The page.'} |"
                    for key, spec in signature.outputs.items()
                ),
            ]
        )
        if shared_names:
            lines += [f"Also [shared parameters](#shared-parameters): {shared_names}.", ""]
    lines += ["## Shared parameters", *format_table(sorted(shared_rows))]
    return "\n".join(lines)


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(format_reference(), encoding="utf-8")
