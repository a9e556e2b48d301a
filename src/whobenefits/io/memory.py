"""Tables that are already in memory: arrays, dataframes, or a typed Table."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np
lazy import narwhals as nw

from whobenefits.io.cells import (
    Cells,
    EncodedText,
    RowSelection,
    apply_missing_mask,
    convert_array,
    convert_objects,
    quote_for_message,
)
from whobenefits.io.columns import Column, Table
from whobenefits.io.header import normalize_column_names
from whobenefits.io.notation import SECONDS_PER_DAY
from whobenefits.notices import InputError

# Up to this row count, encoding text in Python is faster than calling the dataframe library.
MAX_PYTHON_ENCODING_ROWS = 5_000


@runtime_checkable
class PandasFrame(Protocol):
    """Identifies a dataframe with the pandas API without importing pandas."""

    columns: Any
    iloc: Any


@runtime_checkable
class _ArrowTable(Protocol):
    column_names: list[str]
    num_rows: int


@dataclass
class MemoryStore:
    names: tuple[str, ...]
    row_count: int
    read_column: Callable[[int, RowSelection], Cells]  # by column index
    notes: tuple[str, ...] = ()
    decimal: str | None = None
    # Returns the input as a dataframe, for export, where `read_column` converts its values.
    get_original: Callable[[], Any] | None = None
    categorical_names: tuple[str, ...] = ()  # columns with a categorical dtype
    variable_labels: dict[str, str] = field(default_factory=dict)
    parsed_characters: dict[str, str] = field(default_factory=dict)
    origin: str | None = None
    is_delimited: bool = False

    def fetch_cells(
        self, selection: RowSelection, names: Sequence[str], text_names: Collection[str]
    ) -> dict[str, Cells]:
        indices = {name: index for index, name in enumerate(self.names)}
        return {name: self.read_column(indices[name], selection) for name in names}

    def close(self) -> None:
        pass


def open_memory_store(source: Any) -> MemoryStore:
    if isinstance(source, Table):
        columns = list(source)
        return MemoryStore(
            tuple(source.columns),
            source.row_count,
            lambda index, selection: _convert_column(columns[index].take(selection)),
            source.notes,
        )
    if isinstance(source, np.ndarray) and source.dtype.names:
        source = {name: source[name] for name in source.dtype.names}
    elif isinstance(source, np.ndarray) and source.ndim == 2:
        source = {f"x{index}": source[:, index] for index in range(source.shape[1])}
    return _open_mapping_store(source) if isinstance(source, Mapping) else _open_frame_store(source)


def _convert_column(column: Column) -> Cells:
    if column.problem and column.kind != "category":
        raise InputError(column.problem)
    if column.kind == "category":
        return EncodedText(column.values, list(column.labels))
    if column.kind == "number":
        return column.values
    return np.round(column.values * SECONDS_PER_DAY * 1e6).astype("datetime64[us]")


def _open_mapping_store(source: Mapping[Any, Any]) -> MemoryStore:
    names = normalize_column_names(list(source))
    columns = [
        _convert_sequence(name, items) for name, items in zip(names, source.values(), strict=True)
    ]
    for name, column in zip(names, columns, strict=True):
        if len(column) != len(columns[0]):
            raise InputError(
                f"Column {quote_for_message(name)} has {len(column):,} values but "
                f"{quote_for_message(names[0])} has {len(columns[0]):,}. Give every column the "
                "same length."
            )

    def read_column(index: int, selection: RowSelection) -> Cells:
        cells = columns[index][selection]
        return cells if isinstance(cells, EncodedText) else convert_array(cells)

    series = (nw.from_native(each, series_only=True, pass_through=True) for each in source.values())
    categorical_names = tuple(
        name
        for name, each in zip(names, series, strict=True)
        if isinstance(each, nw.Series) and each.dtype in (nw.Categorical, nw.Enum)
    )
    return MemoryStore(names, len(columns[0]), read_column, categorical_names=categorical_names)


def _convert_sequence(name: str, items: Any) -> Cells:
    if isinstance(items, list | tuple | range):
        if set(map(type, items)) in ({int}, {float}, {np.float64}):
            return np.array(items)
        return convert_objects(items)
    if not isinstance(items, np.ndarray):
        series = nw.from_native(items, series_only=True, pass_through=True)
        if isinstance(series, nw.Series):
            return _convert_series(series)
        items = np.asarray(items)
    if items.ndim != 1:
        raise InputError(
            f"Column {quote_for_message(name)} must be a list or array with one value per row."
        )
    return items


def normalize_pandas_frame(frame: Any) -> Any:
    """`frame` with its named index levels as the last columns, and periods as their start times.

    A level is omitted if a column has its name. `frame` itself is returned if nothing changes.
    """
    normalized = frame.copy(deep=False)
    names = {str(name).strip() for name in frame.columns}
    for level, name in enumerate(frame.index.names):
        if name not in (None, "__null_dask_index__") and str(name).strip() not in names:
            names.add(str(name).strip())
            normalized[name] = frame.index.get_level_values(level)
    periods = [name for name, dtype in normalized.dtypes.items() if _is_period(dtype)]
    for name in periods:
        normalized[name] = normalized[name].dt.to_timestamp()
    return normalized if periods or normalized.shape != frame.shape else frame


def _is_period(dtype: Any) -> bool:
    return type(dtype).__name__ == "PeriodDtype"


def _open_frame_store(source: Any) -> MemoryStore:
    # Check for duplicate names first, because narwhals would raise its own exception.
    if isinstance(source, PandasFrame):
        normalize_column_names(list(source.columns))
        source = normalize_pandas_frame(source)
    elif isinstance(source, _ArrowTable):
        normalize_column_names(source.column_names)
    frame = nw.from_native(source, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        raise InputError(
            f"A {type(source).__name__} cannot be read as a table. Pass a path, a pandas, polars "
            "or Arrow table, a dict of columns or a two-dimensional array."
        )
    header = frame.columns

    def read_column(index: int, selection: RowSelection) -> Cells:
        series = frame.get_column(header[index])
        if isinstance(selection, slice) and selection.stop - selection.start == len(series):
            return _convert_series(series)
        return _convert_series(series[selection])

    names, dtypes = normalize_column_names(header), frame.schema.dtypes()
    categorical_names = (
        name
        for name, dtype in zip(names, dtypes, strict=True)
        if dtype in (nw.Categorical, nw.Enum)
    )

    def get_original() -> Any:
        # The Arrow C interface, through which the rows are exported, has no 128-bit integer.
        int128_names = [
            name for name, dtype in frame.schema.items() if dtype in (nw.Int128, nw.UInt128)
        ]
        casts = [frame.get_column(name).cast(nw.Decimal(38, 0)) for name in int128_names]
        return (frame.with_columns(casts) if casts else frame).to_native()

    return MemoryStore(
        names,
        len(frame),
        read_column,
        get_original=get_original,
        categorical_names=tuple(categorical_names),
    )


def _convert_series(series: Any) -> Cells:
    dtype, native = series.dtype, series.to_native()
    if series.implementation.is_pandas_like():
        if _is_period(native.dtype):
            return native.dt.to_timestamp().to_numpy()
        if native.dtype.name == "category":
            categories = nw.from_native(native.cat.categories.to_series(), series_only=True)
            return _decode_dictionary(native.cat.codes.to_numpy(), _convert_series(categories))
    elif getattr(getattr(native, "type", None), "extension_name", None) == "pandas.period":
        return native.to_pandas().dt.to_timestamp().to_numpy()
    if dtype.is_float():
        return np.asarray(series.to_numpy(), np.float64 if dtype == nw.Float64 else np.float32)
    if dtype == nw.Datetime and dtype.time_zone:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    missing_mask = series.is_null().to_numpy()
    if missing_mask.all():
        is_date = dtype in (nw.Datetime, nw.Date)
        return np.full(len(missing_mask), np.datetime64("NaT", "us") if is_date else np.nan)
    if (dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)) or dtype == nw.Boolean:
        filled = (
            series.fill_null(False if dtype == nw.Boolean else 0) if missing_mask.any() else series
        )
        return apply_missing_mask(convert_array(filled.to_numpy()), missing_mask)
    if dtype in (nw.Datetime, nw.Date, nw.Duration):
        return apply_missing_mask(convert_array(series.to_numpy()), missing_mask)
    if len(missing_mask) > MAX_PYTHON_ENCODING_ROWS and (encoded := _encode_dictionary(series)):
        codes, values = encoded
        return _decode_dictionary(np.where(missing_mask, -1, codes), convert_objects(values))
    return apply_missing_mask(convert_objects(series.to_list()), missing_mask)


def _decode_dictionary(codes: np.ndarray, values: Cells) -> Cells:
    """The entry of `values` for each code. The code -1 is an empty cell."""
    if not len(values):
        return np.full(len(codes), np.nan)
    return apply_missing_mask(values[codes], codes < 0)


def _encode_dictionary(series: Any) -> tuple[np.ndarray, list[Any]] | None:
    """Codes and distinct values from the dataframe library, without a Python object per cell."""
    if series.dtype not in (nw.String, nw.Categorical, nw.Enum):
        return None
    if series.implementation.is_pandas_like():
        codes, values = series.to_native().factorize()
        return codes, list(values)
    series = series.cast(nw.String).fill_null("")
    values = series.unique().to_list()
    codes = series.replace_strict(values, list(range(len(values))), return_dtype=nw.Int32)
    return codes.to_numpy(), values
