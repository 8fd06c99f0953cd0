"""The installed command-line package: q2cli, which 2026.10 replaces with rachis_cli."""

from importlib import import_module
from importlib.util import find_spec

import qiime2

CLI_PACKAGE = "rachis_cli" if find_spec("rachis_cli") else "q2cli"
# The 2026.4 stack has q2cli 2024.5, which can neither start parsl nor replay provenance there.
CLI_MATCHES_FRAMEWORK = CLI_PACKAGE == "rachis_cli" or qiime2.__version__.startswith("2024")


def create_cli_usage():
    """Return a usage driver that renders an example as a script, with its assertions."""
    return import_module(f"{CLI_PACKAGE}.core.usage").CLIUsage(enable_assertions=True)
