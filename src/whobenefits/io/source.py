"""Access to a table of any length: a sample of its rows, or a chunked pass over all of them."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np

from whobenefits.io.columns import Table
from whobenefits.io.read import open_store, read_table, read_typed_rows
from whobenefits.io.schema import Schema
from whobenefits.io.store import Store
from whobenefits.notices import InputError
from whobenefits.options.read import DEFAULT_READ_OPTIONS, ReadOptions
from whobenefits.parallel import get_job_count, map_jobs
lazy from whobenefits.io.dask_client import check_workers
lazy from whobenefits.io.dask_source import open_dask_file, open_dask_frame

CHUNK_ROWS = 250_000
CHUNK_CELLS = 10_000_000


@runtime_checkable
class _DaskCollection(Protocol):
    """Identifies a Dask dataframe without importing Dask."""

    def to_delayed(self) -> Any: ...


class ChunkExecutor(Protocol):
    def process_chunks[Result](
        self,
        function: Callable[[Table, int], Result],
        row_slices: Sequence[slice],
        columns: Sequence[str],
        schema: Schema,
    ) -> Iterator[Result]:
        """Yield `function(chunk, first_row_index)` for each of `row_slices`, in order."""


@dataclass(frozen=True)
class ThreadExecutor:
    """Reads and processes chunks in the threads of this process."""

    store: Store
    options: ReadOptions

    def process_chunks[Result](
        self,
        function: Callable[[Table, int], Result],
        row_slices: Sequence[slice],
        columns: Sequence[str],
        schema: Schema,
    ) -> Iterator[Result]:
        def process_chunk(row_slice: slice) -> Result:
            chunk = read_typed_rows(self.store, row_slice, self.options, columns, schema)
            return function(chunk, row_slice.start)

        # Memory is bounded by one chunk per job plus the results of one batch.
        batch_size = 4 * get_job_count()
        for start in range(0, len(row_slices), batch_size):
            yield from map_jobs(process_chunk, row_slices[start : start + batch_size])


def split_into_chunks(row_count: int, column_count: int) -> list[slice]:
    """Row slices that do not depend on the storage format, so that sums agree exactly."""
    step = min(CHUNK_ROWS, CHUNK_CELLS // max(column_count, 1))
    return [slice(start, min(start + step, row_count)) for start in range(0, row_count, step)]


class Source:
    """An open table.

    Args:
        store: The raw cells. It is closed with the source.
        options: How the cells are parsed.
        executor: Runs the chunked passes. By default, local threads.
        table: The typed table that `store` wraps, if the input was already typed.
    """

    def __init__(
        self,
        store: Store,
        options: ReadOptions,
        executor: ChunkExecutor | None = None,
        table: Table | None = None,
    ) -> None:
        self.store, self.options, self._table = store, options, table
        self.names, self.row_count, self.notes = store.names, store.row_count, store.notes
        self.variable_labels = store.variable_labels
        self._executor: ChunkExecutor = executor or ThreadExecutor(store, options)
        self._finalizer = weakref.finalize(self, store.close)

    def read_rows(
        self, row_indices: np.ndarray | None, columns: Sequence[str] | None = None
    ) -> Table:
        """Read the given rows, and infer the column types from those rows only.

        Args:
            row_indices: Increasing row indices, or None for all rows.
            columns: Names of the columns to read, or None for all columns.
        """
        if self._table is not None:
            table = read_table(self._table, self.options, columns)
            return table if row_indices is None else table.take(row_indices)
        selection = slice(0, self.row_count) if row_indices is None else row_indices
        return read_typed_rows(self.store, selection, self.options, columns, None)

    def map_chunks[Result](
        self, function: Callable[[Table, int], Result], columns: Sequence[str], schema: Schema
    ) -> Iterator[Result]:
        """Yield `function(chunk, first_row_index)` for consecutive chunks, in order.

        Args:
            function: Called in a thread or on a Dask worker.
            columns: Names of the columns in each chunk.
            schema: Types and label codes of the columns.
        """
        row_slices = split_into_chunks(self.row_count, len(columns))
        yield from self._executor.process_chunks(function, row_slices, columns, schema)

    def close(self) -> None:
        """Remove temporary files now, instead of when the source is garbage collected."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def open_source(source: Any, options: ReadOptions = DEFAULT_READ_OPTIONS) -> Source:
    """Open a Dask dataframe or any input of `read_table`. A `Source` is returned unchanged."""
    if isinstance(source, Source):
        return source
    if isinstance(source, _DaskCollection):
        store, executor = open_dask_frame(source, options)
        return Source(store, options, executor)
    table = source if isinstance(source, Table) else None
    return Source(open_store(source, options), options, table=table)


@contextmanager
def open_cluster_source(
    path: Any, options: ReadOptions, scheduler_address: str
) -> Iterator[Source]:
    """Open a file or directory as a `Source` whose chunks are processed on a Dask cluster."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError('`scheduler` requires Dask: pip install "whobenefits[dask]".') from None
    try:
        client = Client(scheduler_address)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler responds at {scheduler_address} ({error}). Check `scheduler`."
        ) from None
    with client, ExitStack() as cleanup:
        check_workers(client)
        store, executor = open_dask_file(path, options, cleanup)
        with Source(store, options, executor) as source:
            yield source
