"""Health checks and task submission on the default Dask client."""

import time
from collections import deque
from collections.abc import Iterator
from typing import Any

import dask
from distributed import Client, default_client, wait

from whobenefits.notices import InputError

# Timeouts in seconds for a cluster without workers: at the start, and during a pass, when a
# failed worker may be restarting.
WORKER_TIMEOUT = 5.0
WORKER_RESTART_TIMEOUT = 60.0


def get_default_client() -> Client | None:
    try:
        return default_client()
    except ValueError:
        return None


def _wait_for_worker(client: Client, timeout: float) -> None:
    # An adaptive cluster, or one with queued workers, starts its workers later.
    if getattr(client.cluster, "_adaptive", None) or getattr(client.cluster, "plan", None):
        return
    deadline = time.monotonic() + timeout
    while not client.nthreads():
        if time.monotonic() > deadline:
            address = client.scheduler.address
            raise InputError(
                f"The Dask scheduler at {address} has no workers after {timeout:g} seconds. "
                f"Start one with `dask worker {address}`, or run without the scheduler."
            )
        time.sleep(0.1)


def check_workers(client: Client) -> None:
    """Raise InputError if the cluster has no worker or runs another version of the package."""

    # A nested function is pickled by value, so it also runs where the package is absent.
    def get_version() -> str | None:
        from importlib import import_module

        try:
            return str(import_module("whobenefits").__version__)
        except ImportError:
            return None

    _wait_for_worker(client, WORKER_TIMEOUT)
    expected_version = get_version()
    versions = {f"worker at {address}": each for address, each in client.run(get_version).items()}
    # The scheduler unpickles the task graph, so it imports the package too.
    versions[f"scheduler at {client.scheduler.address}"] = client.run_on_scheduler(get_version)
    for process, version in versions.items():
        if version != expected_version:
            description = (
                f"has whobenefits version {version}" if version else "cannot import whobenefits"
            )
            raise InputError(
                f"The Dask {process} {description}, but this machine has version "
                f'{expected_version}. Run `pip install "whobenefits[dask]=={expected_version}"` '
                "there, and restart it."
            )


def compute_tasks(tasks: list[Any]) -> Iterator[Any]:
    """Yield the results in order, from the default client or else the local scheduler."""
    if (client := get_default_client()) is None:
        yield from dask.compute(*tasks)
        return
    futures = deque(client.compute(tasks))
    try:
        while futures:
            try:
                wait(futures[0], timeout=WORKER_TIMEOUT)
            except TimeoutError:
                _wait_for_worker(client, WORKER_RESTART_TIMEOUT)
            else:
                yield futures.popleft().result()
    finally:
        if futures and client.status == "running":
            client.cancel(list(futures))
