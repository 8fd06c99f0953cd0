"""Writes the Galaxy tool suite: ``q2-jointrpca-galaxy OUTPUT_DIRECTORY``.

q2galaxy keys a collection by its datasets' names. Galaxy's default names then fail, and two
datasets of one name silently become one. Each tool therefore sanitizes the keys first.
"""

import json
import re
import sys
from collections import Counter
from pathlib import Path, PurePosixPath

COMMAND = "q2-jointrpca-galaxy"
SANITIZE_FLAG = "--mend-keys"


def write_tools(output_directory: Path) -> None:
    from q2galaxy.api import template_plugin_iter
    from qiime2.sdk import PluginManager

    output_directory.mkdir(parents=True, exist_ok=True)
    plugin = PluginManager().plugins["jointrpca"]
    for status in template_plugin_iter(plugin, str(output_directory), None):
        if status["status"] == "error":
            raise RuntimeError(status)
    for tool_path in output_directory.glob("*/qiime2__jointrpca__*.xml"):
        prefix = f"{COMMAND} {SANITIZE_FLAG} '$inputs' &amp;&amp; "
        text = re.sub(r"(?<=>)(?=q2galaxy run )", prefix, tool_path.read_text(encoding="utf-8"))
        tool_path.write_text(text, encoding="utf-8")


def sanitize_keys(inputs: object) -> None:
    """Replace each invalid or duplicate dataset name in `inputs` by its index, in place."""
    if isinstance(inputs, dict):
        for value in inputs.values():
            sanitize_keys(value)
    elif isinstance(inputs, list):
        datasets = [item for item in inputs if isinstance(item, dict) and item.get("staging_path")]
        keys = [PurePosixPath(item["staging_path"]).name.split(".qza")[0] for item in datasets]
        key_counts = Counter(keys)
        for index, (dataset, key) in enumerate(zip(datasets, keys, strict=True)):
            is_valid = key_counts[key] == 1 and re.fullmatch(r"[\w+.-]+", key) and not key.isdigit()
            dataset["staging_path"] = f"{key if is_valid else index}.qza"


def main() -> None:
    match sys.argv[1:]:
        case [flag, path] if flag == SANITIZE_FLAG:
            inputs = json.loads(Path(path).read_text(encoding="utf-8"))
            sanitize_keys(inputs)
            Path(path).write_text(json.dumps(inputs), encoding="utf-8")
        case [output_directory] if not output_directory.startswith("-"):
            write_tools(Path(output_directory))
        case _:
            sys.exit(f"usage: {COMMAND} OUTPUT_DIRECTORY")
