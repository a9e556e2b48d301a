"""Reading and processing chunks as Dask tasks, which run the same code as a local pass."""

import os
import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import dask
import numpy as np
from dask import delayed

from whobenefits.io.cells import (
    Cells,
    RowSelection,
    concatenate_cells,
    quote_for_message,
    require_columns,
)
from whobenefits.io.columns import Table
from whobenefits.io.dask_client import check_workers, compute_tasks, get_default_client
from whobenefits.io.database import DatabaseStore, Workspace, quote_literal
from whobenefits.io.memory import MemoryStore, normalize_pandas_frame, open_memory_store
from whobenefits.io.parquet import ParquetLayout, ParquetPart
from whobenefits.io.read import open_store, read_typed_rows
from whobenefits.io.schema import Schema
from whobenefits.io.store import Store
from whobenefits.notices import InputError
from whobenefits.options.read import ReadOptions

# Takes the arguments of `Store.fetch_cells`, and returns one delayed result per partition.
FetchTaskBuilder = Callable[[RowSelection, Sequence[str], Collection[str]], list[Any]]


@dataclass(frozen=True)
class DaskExecutor:
    """A `ChunkExecutor` that submits one task per chunk."""

    store: Store
    options: ReadOptions
    build_fetch_tasks: FetchTaskBuilder

    def process_chunks[Result](
        self,
        function: Callable[[Table, int], Result],
        row_slices: Sequence[slice],
        columns: Sequence[str],
        schema: Schema,
    ) -> Iterator[Result]:
        require_columns(columns, self.store.names)
        text_names = {column.name for column in schema.columns if column.kind == "category"}
        process_chunk = partial(
            _process_chunk,
            function,
            tuple(dict.fromkeys(columns)),
            self.options,
            self.store.decimal,
            self.store.categorical_names,
            schema,
        )
        # As a single graph node, the models in `function` are serialised once, not once per task.
        shared = delayed([process_chunk], traverse=False)
        tasks = [
            delayed(_call_shared_function)(
                shared,
                self.build_fetch_tasks(row_slice, columns, text_names),
                row_slice.start,
                row_slice.stop,
            )
            for row_slice in row_slices
        ]
        return compute_tasks(tasks)


def _call_shared_function[Result](shared: list[Callable[..., Result]], *arguments: Any) -> Result:
    return shared[0](*arguments)


def _process_chunk[Result](
    function: Callable[[Table, int], Result],
    names: tuple[str, ...],
    options: ReadOptions,
    decimal: str | None,
    categorical_names: tuple[str, ...],
    schema: Schema,
    partitions: list[dict[str, Cells]],
    start: int,
    stop: int,
) -> Result:
    def read_column(index: int, _: RowSelection) -> Cells:
        return concatenate_cells([partition[names[index]] for partition in partitions])

    store = MemoryStore(
        names, stop - start, read_column, decimal=decimal, categorical_names=categorical_names
    )
    return function(read_typed_rows(store, slice(start, stop), options, names, schema), start)


class DaskFrameStore:
    """A Dask dataframe as a `Store` and a `PartitionedStore`."""

    def __init__(self, frame: Any) -> None:
        empty_store = open_memory_store(frame._meta)
        if (meta := normalize_pandas_frame(frame._meta)) is not frame._meta:
            frame = frame.map_partitions(normalize_pandas_frame, meta=meta)
        lengths: Iterable[int] = frame.map_partitions(len).compute()
        self._frame = frame
        self._original_names = dict(zip(empty_store.names, frame.columns, strict=True))
        self._offsets = [0, *accumulate(map(int, lengths))]
        # Column projection or graph optimisation could merge partitions and invalidate `lengths`.
        self._partitions = frame.to_delayed(optimize_graph=False)

        self.names = empty_store.names
        self.row_count = self._offsets[-1]
        self.categorical_names = empty_store.categorical_names
        self.notes: tuple[str, ...] = ()
        self.decimal: str | None = None
        self.variable_labels: dict[str, str] = {}
        self.parsed_characters: dict[str, str] = {}
        self.origin: str | None = None
        self.is_delimited = False

    def build_fetch_tasks(
        self, selection: RowSelection, names: Sequence[str], text_names: Collection[str]
    ) -> list[Any]:
        names = list(dict.fromkeys(names))
        original_names = [self._original_names[name] for name in names]
        tasks, offsets = [], self._offsets
        for partition, start, stop in zip(self._partitions, offsets, offsets[1:], strict=False):
            local_selection: RowSelection
            if isinstance(selection, slice):
                local_selection = slice(
                    max(selection.start, start) - start, min(selection.stop, stop) - start
                )
                row_count = local_selection.stop - local_selection.start
            else:
                bounds = np.searchsorted(selection, [start, stop])
                local_selection = selection[slice(*bounds)] - start
                row_count = len(local_selection)
            if row_count > 0:
                fetch_cells = partial(
                    _fetch_partition_cells, local_selection, original_names, names, stop - start
                )
                tasks.append(delayed(fetch_cells)(partition))
        return tasks

    def fetch_cells(
        self, selection: RowSelection, names: Sequence[str], text_names: Collection[str]
    ) -> dict[str, Cells]:
        partitions = dask.compute(*self.build_fetch_tasks(selection, names, text_names))
        return {
            name: concatenate_cells([partition[name] for partition in partitions]) for name in names
        }

    def iterate_partitions(self) -> Iterator[Any]:
        for partition in self._frame.to_delayed():
            yield partition.compute()

    def close(self) -> None:
        pass


def open_dask_frame(frame: Any, options: ReadOptions) -> tuple[Store, DaskExecutor]:
    if (client := get_default_client()) is not None:
        check_workers(client)
    store = DaskFrameStore(frame)
    return store, DaskExecutor(store, options, store.build_fetch_tasks)


def _fetch_partition_cells(
    selection: RowSelection,
    original_names: list[Any],
    names: Sequence[str],
    expected_row_count: int,
    partition: Any,
) -> dict[str, Cells]:
    if len(partition) != expected_row_count:
        raise InputError(
            "The Dask dataframe's partitions change between passes: one had "
            f"{expected_row_count:,} rows and now has {len(partition):,}. Call .persist() on the "
            "dataframe, or save it as Parquet."
        )
    if not original_names:
        return {}
    store = open_memory_store(partition[original_names].set_axis(names, axis=1))
    return store.fetch_cells(selection, names, ())


def open_dask_file(
    path: Any, options: ReadOptions, cleanup: ExitStack
) -> tuple[Store, DaskExecutor]:
    """Open a file for the workers to read, until `cleanup` is closed.

    Workers read Parquet directly. Other formats have no random access, so this process parses them
    once into a temporary Parquet file in the input's directory, which the workers can access.
    """
    path = Path(os.fspath(path)).expanduser()
    store = cleanup.enter_context(closing(open_store(path, options)))
    query = store.build_query if isinstance(store, DatabaseStore) else None
    if isinstance(query, ParquetLayout) and query.parts[0].file.is_relative_to(path.absolute()):
        layout = query
    else:
        layout = _stage_as_parquet(store, path, cleanup)

    def build_fetch_tasks(
        selection: RowSelection, names: Sequence[str], text_names: Collection[str]
    ) -> list[Any]:
        assert isinstance(selection, slice)
        chunk_layout = layout.select_parts(selection.start, selection.stop)
        fetch_cells = partial(
            _fetch_file_cells, chunk_layout, store.decimal, selection, names, text_names
        )
        return [delayed(fetch_cells)()]

    return store, DaskExecutor(store, options, build_fetch_tasks)


def _stage_as_parquet(store: Store, path: Path, cleanup: ExitStack) -> ParquetLayout:
    name = quote_for_message(str(path))
    if not isinstance(store, DatabaseStore):
        raise InputError(
            f"A cluster reads Parquet or CSV, and {name} is neither. Convert the file, or omit "
            "`scheduler`."
        )
    try:
        temporary_directory = TemporaryDirectory(prefix=".whobenefits-", dir=path.parent)
    except OSError:
        raise InputError(
            f"Sharing {name} with the workers requires a temporary file in its directory, which "
            "is not writable. Move the file, or convert it to Parquet."
        ) from None
    directory = Path(cleanup.enter_context(temporary_directory)).absolute()
    staged_path = directory / f"{secrets.token_hex(16)}.parquet"
    with store.workspace.open_cursor(f"{name} cannot be copied for the workers") as cursor:
        query = f"SELECT * EXCLUDE (row_index) FROM ({store.build_query(0, store.row_count)})"
        cursor.execute(f"COPY ({query}) TO {quote_literal(str(staged_path))} (FORMAT parquet)")
    # Workers may run under another account. The directory cannot be listed, so only a process
    # that was sent the random file name can open the copy.
    with suppress(OSError):  # some network file systems have fixed permissions
        staged_path.chmod(0o644)
        directory.chmod(0o711)
    fields = tuple(f"s{index}" for index in range(len(store.names)))
    return ParquetLayout(
        store.names, (ParquetPart(staged_path, 0, store.row_count, fields, len(fields)),)
    )


def _fetch_file_cells(
    layout: ParquetLayout,
    decimal: str | None,
    row_slice: slice,
    names: Sequence[str],
    text_names: Collection[str],
) -> dict[str, Cells]:
    origin = f"{layout.parts[0].file} (on a worker)"
    with closing(layout.open_store(Workspace(), origin, decimal)) as store:
        return store.fetch_cells(row_slice, names, text_names)
