import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

qiime2 = pytest.importorskip("qiime2", reason="QIIME 2 is not installed")


@pytest.fixture(scope="session")
def actions():
    from qiime2.plugins.jointrpca import actions

    return actions


@pytest.fixture(scope="session")
def qiime_function():
    """Start the fork server, and yield bash functions that send qiime commands to it."""
    program = [sys.executable, str(Path(__file__).with_name("fork_server.py"))]
    with tempfile.TemporaryDirectory() as directory:
        socket_path = f"{directory}/socket"
        with subprocess.Popen([*program, "serve", socket_path], stdout=subprocess.PIPE) as server:
            assert server.stdout.readline() == b"ready\n"
            client = shlex.join([program[0], "-S", program[1], "run", socket_path])
            # rachis_cli renders usage examples and replays with the command name rachis.
            yield f'qiime() {{ {client} "$@"; }}\nrachis() {{ qiime "$@"; }}\n'
            server.terminate()


@pytest.fixture
def shell(tmp_path, qiime_function):
    """Return a function that runs a bash script in `tmp_path` and returns its output.

    In a script, ``qiime`` goes to the fork server and ``command qiime`` starts a new process.
    """

    def run(script, fails=False):
        command = ["bash", "-euc", qiime_function + script]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert bool(process.returncode) == fails, process.stdout + process.stderr
        return process.stdout + process.stderr

    return run
