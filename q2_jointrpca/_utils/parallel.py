"""A thread pool that limits BLAS to one thread, so that cores are not oversubscribed."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ContextDecorator, ExitStack, contextmanager
from functools import cache
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

from .validation import validate_integer

ParallelMap = Callable[..., Iterator[Any]]  # like `map`

# With fewer entries each, threads spend longer waiting for the GIL than they save.
MIN_ENTRIES_PER_THREAD = 500_000


@contextmanager
def create_thread_pool(threads: int, entry_count: int) -> Iterator[ParallelMap]:
    """Yield an ordered ``map`` on up to `threads` threads, for a job of `entry_count` entries.

    `threads=0` means every available core.
    """
    validate_integer("threads", threads, 0)
    core_count = _count_cores()
    thread_count = min(threads or core_count, core_count, 1 + entry_count // MIN_ENTRIES_PER_THREAD)
    with _single_threaded_blas:
        if thread_count == 1:
            yield map
        else:
            with ThreadPoolExecutor(thread_count) as pool:
                yield pool.map


class ReferenceCountedContext(ContextDecorator):
    """A reference-counted context for a process-wide setting.

    The first thread to enter applies the setting, and the last to exit restores it. With a context
    per thread, a later thread would save the changed setting as the one to restore.
    """

    def __init__(self, create_context: Callable[[], AbstractContextManager]) -> None:
        self._create_context = create_context
        self._exit_stack = ExitStack()
        self._reference_count = 0
        self._lock = Lock()

    def __enter__(self) -> None:
        with self._lock:
            if not self._reference_count:
                self._exit_stack.enter_context(self._create_context())
            self._reference_count += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._reference_count -= 1
            if not self._reference_count:
                self._exit_stack.close()


def _count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _get_controller() -> ThreadpoolController:
    # Scanning the loaded libraries takes longer than a small fit.
    return ThreadpoolController()


@contextmanager
def _limit_blas_threads() -> Iterator[None]:
    limiter = _get_controller().limit(limits=1, user_api="blas")
    _release_controller()
    try:
        yield
    finally:
        limiter.restore_original_limits()
        _release_controller()


def _release_controller() -> None:
    """Allow another thread to restore a limit.

    From threadpoolctl 3.8, only the thread that set one can, until it has exited a ``with`` block.
    """
    with _get_controller().limit():
        pass


_single_threaded_blas = ReferenceCountedContext(_limit_blas_threads)
