"""Progress bars on a terminal."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from time import monotonic
from typing import Any, TextIO

# A shorter job ends before a bar could be read.
DELAY_SECONDS = 2.0
# Without --verbose, these command lines redirect stderr to a log file while an action runs.
CLI_MODULES = ("q2cli", "rachis_cli")
# Steps differ too much in duration for a rate or a remaining time.
STEP_FORMAT = "{desc}: step {n} of {total}{postfix}"


@contextmanager
def show_progress(
    description: str, unit: str, total: int | None = None
) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each unit of work. A bar appears after DELAY_SECONDS."""
    start_time = monotonic()
    completed_count = 0
    bar = None

    def advance() -> None:
        nonlocal completed_count, bar
        completed_count += 1
        if bar is not None:
            bar.update()
        elif monotonic() - start_time >= DELAY_SECONDS:
            bar = _create_bar(
                stack, desc=description, unit=unit, total=total, initial=completed_count
            )

    with ExitStack() as stack:
        yield advance


@contextmanager
def show_steps(description: str, step_count: int) -> Iterator[Callable[[str], None]]:
    """Yield a function to call with the name of each step, before that step runs."""

    def start_step(name: str) -> None:
        bar.set_postfix_str(name, refresh=False)
        bar.update()

    with ExitStack() as stack:
        options = {"bar_format": STEP_FORMAT, "mininterval": 0, "miniters": 1}
        bar = _create_bar(stack, desc=description, total=step_count, **options)
        yield start_step


def _create_bar(stack: ExitStack, **options: Any) -> Any:
    """Return a tqdm bar that `stack` closes. It draws nothing if there is no terminal."""
    from tqdm import tqdm

    stream = _open_terminal(stack)
    bar = tqdm(file=stream, leave=False, disable=None, dynamic_ncols=True, **options)
    return stack.enter_context(bar)


def _open_terminal(stack: ExitStack) -> TextIO:
    """Return the controlling terminal for a foreground QIIME 2 command, and otherwise stderr."""
    if sys.modules.keys().isdisjoint(CLI_MODULES) or sys.stderr.isatty():
        return sys.stderr
    try:
        terminal = stack.enter_context(Path("/dev/tty").open("w", encoding="utf-8"))  # noqa: SIM115
        is_foreground = os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:  # a batch job has no controlling terminal
        return sys.stderr
    return terminal if is_foreground else sys.stderr
