"""Thread-parallel execution of independent fits.

Each fit is single-threaded. The thread pools of boosting and BLAS libraries busy-wait, which is
slow on a loaded machine, and their floating-point sums depend on the thread count.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

lazy from threadpoolctl import ThreadpoolController

# Worker threads see the default value, so nested calls run sequentially.
_job_count: ContextVar[int] = ContextVar("jobs", default=1)


def count_available_cores() -> int:
    return os.process_cpu_count() or 1


def get_job_count() -> int:
    return _job_count.get()


@cache
def _get_thread_pools() -> Any:
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be seen)

    return ThreadpoolController()


@contextmanager
def use_jobs(n_jobs: int | None) -> Iterator[None]:
    """Let `map_jobs` use `n_jobs` threads (None or -1: every core), and BLAS one each."""
    token = _job_count.set(
        count_available_cores() if n_jobs in (None, -1) else max(1, int(n_jobs or 1))
    )
    try:
        with _get_thread_pools().limit(limits=1):
            yield
    finally:
        _job_count.reset(token)


def map_jobs[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Apply `function` to each item in parallel, and return the results in order."""
    items = list(items)
    if min(_job_count.get(), len(items)) <= 1:
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(_job_count.get())
    try:
        return list(pool.map(function, items))
    finally:
        # Cancel the pending items after an exception or KeyboardInterrupt.
        pool.shutdown(wait=False, cancel_futures=True)
