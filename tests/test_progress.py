import os
import pty
import subprocess
import sys

import pytest

# As under the qiime command without --verbose, stdout and stderr are not the terminal.
SCRIPT = """
import fcntl, sys, termios
from q2_jointrpca._utils import progress

fcntl.ioctl(0, termios.TIOCSCTTY, 0)
progress.CLI_MODULES = (sys.argv[1],)
with progress.show_steps("analyze", 2) as start_step:
    start_step("joint-rpca")
    start_step("summarize")
print("end", file=open("/dev/tty", "w"), flush=True)
"""


@pytest.mark.parametrize(("cli_module", "is_shown"), [("sys", True), ("not_imported", False)])
def test_only_the_command_line_bypasses_a_redirected_stderr(cli_module, is_shown):
    primary, secondary = pty.openpty()
    subprocess.run(["stty", "rows", "24", "cols", "80"], stdin=secondary, check=True)
    command = [sys.executable, "-c", SCRIPT, cli_module]
    result = subprocess.run(
        command, stdin=secondary, capture_output=True, start_new_session=True, check=True
    )
    output = b""
    while b"end" not in output:
        output += os.read(primary, 4096)
    os.close(primary)
    os.close(secondary)
    assert result.stderr == b""
    assert (b"analyze: step 1 of 2, joint-rpca" in output) == is_shown
    assert (b"analyze: step 2 of 2, summarize" in output) == is_shown
