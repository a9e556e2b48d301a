"""Atomic file output that never overwrites an input."""

import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from whobenefits.io.cells import quote_for_message
from whobenefits.io.columns import Table
from whobenefits.io.read import read_table
from whobenefits.io.schema import Schema
from whobenefits.io.source import open_source
from whobenefits.notices import InputError
from whobenefits.options.read import DEFAULT_READ_OPTIONS, ReadOptions
lazy from whobenefits.io.export import Export, get_output_format

_TABLE_SUFFIXES = (
    ".csv",
    ".tsv",
    ".gz",
    ".parquet",
    ".xlsx",
    ".xls",
    ".dta",
    ".sav",
    ".sas7bdat",
    ".xpt",
)


@dataclass(frozen=True)
class AppendResult:
    row_count: int
    notes: tuple[str, ...]
    chunk_results: tuple[Any, ...]  # one for each chunk


def _check_not_input(path: str | os.PathLike[str], inputs: Iterable[Any]) -> None:
    target = Path(path).expanduser().resolve()
    for source in inputs:
        if (
            isinstance(source, str | os.PathLike)
            and (input_path := Path(source).expanduser()).exists()
        ):
            is_same_file = target.exists() and target.samefile(input_path)
            is_inside_dataset = target.suffix == ".parquet" and target.is_relative_to(
                input_path.resolve()
            )
            if is_same_file or is_inside_dataset:
                raise InputError(
                    f"Writing {quote_for_message(os.fspath(path))} would overwrite the input "
                    f"{quote_for_message(os.fspath(source))}. Choose another path."
                )


@contextmanager
def write_atomically(path: str | os.PathLike[str], inputs: Iterable[Any] = ()) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` on success, and is removed on failure.

    Args:
        path: The output file.
        inputs: Paths that must not be overwritten. Other entries, such as dataframes, are ignored.
    """
    name = quote_for_message(os.fspath(path))
    target = Path(path).expanduser().resolve()
    _check_not_input(path, inputs)
    if not target.parent.is_dir():
        raise InputError(
            f"{name} cannot be written: the directory {quote_for_message(str(target.parent))} does "
            "not exist. Create it, or choose another path."
        )
    if target.exists() and not target.is_file():
        raise InputError(f"{name} is a directory or a device. Pass the name of a file.")
    temporary_path = target.with_name(f".{secrets.token_hex(6)}-{target.name[-100:]}")
    try:
        temporary_path.touch(exist_ok=False)
        if target.exists():
            temporary_path.chmod(target.stat().st_mode & 0o777 | 0o200)
        yield temporary_path
        temporary_path.replace(target)
    except OSError as error:
        raise InputError(f"{name} cannot be written: {error.strerror or error}.") from None
    finally:
        if temporary_path.exists():
            temporary_path.unlink()


def write_result_file(
    path: str | os.PathLike[str], input_path: Any
) -> AbstractContextManager[Path]:
    """`write_atomically` for a report or a saved result, which never replaces a table.

    The analysed table may have been read by another library, so every existing table is protected.
    """
    target = Path(path).expanduser()
    if target.suffix.lower() in _TABLE_SUFFIXES and target.is_file() and target.stat().st_size:
        raise InputError(
            f"Writing {quote_for_message(os.fspath(path))} would overwrite a table, perhaps the "
            "input. Choose another path."
        )
    return write_atomically(path, [input_path])


def append_columns(
    source: Any,
    output_path: str | os.PathLike[str],
    function: Callable[[Table], Mapping[str, np.ndarray]],
    columns: Sequence[str],
    schema: Schema,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
    summarize_chunk: Callable[[Table], Any] | None = None,
) -> AppendResult:
    """Copy a table of any length to `output_path`, with new columns appended.

    Args:
        source: Any input of `open_source`.
        output_path: A .csv, .tsv, .csv.gz or .parquet file.
        function: Returns the new columns of a chunk, by name.
        columns: Names of the columns in each chunk.
        schema: Types and label codes of `columns`.
        options: How `source` is parsed.
        summarize_chunk: Also called on each chunk, in the thread or worker that processes it,
            for example to count unseen labels.

    Returns:
        The row count, the notes on reading `source`, and each result of `summarize_chunk`.
    """
    file_format = get_output_format(Path(output_path))
    with ExitStack() as stack:
        temporary_path = stack.enter_context(write_atomically(output_path, [source]))
        opened_source = open_source(source, options)
        if opened_source is not source:
            stack.enter_context(closing(opened_source))
        elif origin := opened_source.store.origin:
            _check_not_input(output_path, [origin])
        export = stack.enter_context(closing(Export(opened_source.store, file_format, output_path)))
        chunk_results = []
        process_chunk = partial(_compute_new_columns, function, summarize_chunk)
        results: Iterable[tuple[Mapping[str, np.ndarray], Any]]
        if opened_source.row_count:
            results = opened_source.map_chunks(process_chunk, columns, schema)
        else:  # a table with no rows still gets the new column names
            empty_columns: dict[str, list[Any]] = {name: [] for name in opened_source.names}
            results = [process_chunk(read_table(empty_columns, options, columns, schema), 0)]
        for new_columns, chunk_result in results:
            export.append_chunk(new_columns)
            chunk_results.append(chunk_result)
        export.write(temporary_path)
        return AppendResult(
            opened_source.row_count,
            opened_source.notes,
            tuple(chunk_results) if summarize_chunk else (),
        )


def _compute_new_columns(
    function: Callable[[Table], Mapping[str, np.ndarray]],
    summarize_chunk: Callable[[Table], Any] | None,
    chunk: Table,
    first_row_index: int,
) -> tuple[Mapping[str, np.ndarray], Any]:
    new_columns = function(chunk)
    for name, values in new_columns.items():
        if len(values) != chunk.row_count:
            raise ValueError(
                f"`function` returned {len(values)} values for column {name!r}, but the chunk "
                f"has {chunk.row_count} rows. Return one value per row."
            )
    return new_columns, summarize_chunk and summarize_chunk(chunk)
