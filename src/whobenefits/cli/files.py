"""The input table and the output paths of a command."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from whobenefits.cli.signals import register_output
from whobenefits.io.source import open_cluster_source
from whobenefits.io.write import write_atomically
from whobenefits.notices import InputError
from whobenefits.options.definition import collect_options
from whobenefits.options.read import ReadOptions


class _DryRunAbort(Exception):
    """Aborts a write that only tests whether its path is writable."""


def check_outputs(outputs: Mapping[str, str | None], inputs: Iterable[str | None] = ()) -> None:
    """Reject, before the analysis, an output path that is unwritable, an input or a duplicate."""
    # Standard input may be redirected from an output file.
    input_paths = ["/dev/stdin" if name == "-" else name for name in inputs]
    option_by_path: dict[str, str] = {}
    for option, path in outputs.items():
        if path is None:
            continue
        if path in ("", "-") or path.endswith(("/", os.sep)):
            raise InputError(f'{option}= needs the name of a file, not "{path}".')
        with suppress(_DryRunAbort), write_atomically(path, input_paths):
            raise _DryRunAbort
        target = Path(path).expanduser().resolve()
        register_output(target)
        first_option = option_by_path.setdefault(str(target).casefold(), option)
        if first_option != option:
            raise InputError(f'{first_option}= and {option}= both name "{path}". Change one.')


def build_read_options(options: Mapping[str, Any]) -> ReadOptions:
    names = collect_options(ReadOptions)
    return ReadOptions(**{name: value for name, value in options.items() if name in names})


@contextmanager
def open_input(file: str, scheduler: str | None, options: Mapping[str, Any]) -> Iterator[Any]:
    """Yield the path `file`, or its source on the Dask cluster if `scheduler` is given."""
    if scheduler is None:
        yield file
    else:
        with open_cluster_source(file, build_read_options(options), scheduler) as source:
            yield source
