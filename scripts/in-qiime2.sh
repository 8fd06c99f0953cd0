#!/bin/bash
# Runs a command in the active QIIME 2 environment, or else in one that it builds.
# STACK=2026 picks the current framework instead of 2024.5, whatever is active.
set -euo pipefail
cd "$(dirname "$0")/.."

# Whether the environment has this checkout and the test tools. -I keeps the checkout off the path.
is_installed() {
    python -I - "$PWD/" 2>/dev/null <<'PYTHON'
import sys
from importlib.util import find_spec

has_tools = all(map(find_spec, ("pytest", "xdist", "hypothesis", "playwright")))
package = find_spec("q2_jointrpca")
sys.exit(not (has_tools and package and package.origin.startswith(sys.argv[1])))
PYTHON
}

if [ -z "${STACK:-}" ] && command -v qiime >/dev/null && python -c 'import qiime2' 2>/dev/null; then
    if ! is_installed; then
        echo "Installing this checkout into the active QIIME 2 environment." >&2
        python -m pip install --quiet --editable '.[test]'
    fi
else
    folder=.venv
    [ "${STACK:-2024}" = 2024 ] || folder=.venv-$STACK
    [ "$folder/built" -nt pyproject.toml ] || bash scripts/build-env.sh "${STACK:-2024}" "$folder"
    # shellcheck source=/dev/null
    source "$folder/bin/activate"
fi
# q2cli notices a new version of a plugin, but not a changed checkout.
qiime dev refresh-cache
exec "$@"
