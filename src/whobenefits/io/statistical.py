"""Stata, SPSS and SAS files, with their types, labels and declared missing codes."""

import codecs
import mmap
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyreadstat

from whobenefits.io.cells import Cells, EncodedText, convert_to_text, encode_text, quote_for_message
from whobenefits.io.display_formats import apply_display_format, get_format_name
from whobenefits.io.header import normalize_column_names
from whobenefits.io.memory import MemoryStore
from whobenefits.io.notation import format_number
from whobenefits.notices import InputError
from whobenefits.options.read import ReadOptions

READERS: dict[str, Any] = {
    ".dta": pyreadstat.read_dta,
    ".sav": pyreadstat.read_sav,
    ".zsav": pyreadstat.read_sav,
    ".por": pyreadstat.read_por,
    ".sas7bdat": pyreadstat.read_sas7bdat,
    ".xpt": pyreadstat.read_xport,
}
_READ_ERRORS = (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError)
_XPORT_RECORD_BYTES = 80

ValueLabels = dict[Any, str]


def open_statistical_store(
    path: Path, suffix: str, origin: str, options: ReadOptions
) -> MemoryStore:
    # A portable file defines its own character set.
    settings, decode = _resolve_encoding(None if suffix == ".por" else options.encoding)
    notes: list[str] = []
    names, columns, partly_labeled = [], [], []
    try:
        data, meta = READERS[suffix](
            str(path), output_format="dict", disable_datetime_conversion=True, **settings
        )
        row_count = len(next(iter(data.values()), ()))
        _check_not_truncated(path, suffix, origin, meta, row_count)
        formats = {name: each or "" for name, each in meta.original_variable_types.items()}
        value_labels = meta.variable_value_labels
        if suffix in (".sas7bdat", ".xpt") and any(map(get_format_name, formats.values())):
            catalog = _read_catalogs(path, origin, settings, notes)
            value_labels = {name: catalog.get(get_format_name(formats[name]), {}) for name in data}
        for stored_name in list(data):
            name = decode(stored_name or "")
            cells = _convert_to_cells(
                data.pop(stored_name), meta.readstat_variable_types[stored_name]
            )
            labels = value_labels.get(stored_name, {})
            if isinstance(cells, EncodedText):
                cells = EncodedText(cells.codes, list(map(decode, cells.values)))
            else:
                try:
                    converted = apply_display_format(cells, formats[stored_name], suffix)
                    cells, labels = converted, labels if converted is cells else {}
                except OverflowError:
                    notes.append(
                        f"Column {quote_for_message(name)} has the date format "
                        f"{quote_for_message(formats[stored_name])} but values outside the years 1 "
                        "to 9999, so it is read as numbers."
                    )
            cells = _apply_value_labels(cells, labels, decode)
            codes = [code for code in labels if not isinstance(code, str)]
            if isinstance(cells, np.ndarray) and codes and np.isin(cells, codes).any():
                partly_labeled.append(quote_for_message(name))
            names.append(name)
            columns.append(cells)
        descriptions = [decode(label or "").strip() for label in meta.column_labels]
    except _READ_ERRORS as error:
        raise InputError(
            f"{quote_for_message(origin)} cannot be read as a {suffix} file: {error}. Save it "
            "again, or if its text cannot be decoded, set `encoding`."
        ) from None
    if partly_labeled:
        notes.append(
            f"Only some values are labelled in {', '.join(partly_labeled[:10])}, so they are read "
            "as numbers. If a code there stands for a missing value, list it in `missing`."
        )
    header = normalize_column_names(names)
    return MemoryStore(
        header,
        row_count,
        lambda index, selection: columns[index][selection],
        tuple(notes),
        variable_labels={
            name: label for name, label in zip(header, descriptions, strict=True) if label
        },
    )


def _resolve_encoding(encoding: str | None) -> tuple[dict[str, str], Callable[[str], str]]:
    """Arguments for pyreadstat, and the function that decodes the strings it then returns.

    pyreadstat knows only iconv's names and codecs. Latin-1 passes every byte through it, so that
    Python's codec can do the decoding.
    """
    if not encoding:
        return {}, str
    try:
        b"a".decode(encoding, errors="ignore")  # also rejects codecs that are not for text
    except LookupError:
        raise InputError(
            f'`encoding` {quote_for_message(encoding)} is unknown. Use a name such as "utf-8" or '
            '"cp1252".'
        ) from None
    codec = codecs.lookup(encoding)
    if codec.name in ("utf-8", "utf-8-sig"):
        return {"encoding": "UTF-8"}, str
    decoder = codecs.getincrementaldecoder(encoding)
    # An incremental decoder omits a last character that a fixed-width field has truncated.
    return {"encoding": "ISO-8859-1"}, lambda text: decoder().decode(text.encode("latin-1"))


def _read_catalogs(
    path: Path, origin: str, settings: dict[str, Any], notes: list[str]
) -> dict[str, ValueLabels]:
    """Value labels by SAS format name. The file's own catalog overrides `formats.sas7bcat`."""
    labels: dict[str, ValueLabels] = {}
    # `path` differs from `origin` if the file was decompressed.
    for data_path in dict.fromkeys([Path(origin.removesuffix(".gz")).expanduser(), path]):
        if not (data_path.exists() or Path(f"{data_path}.gz").exists()):
            continue
        catalogs = sorted(data_path.parent.glob("*.sas7bcat", case_sensitive=False))
        for stem in dict.fromkeys(["formats", data_path.stem.lower()]):
            for catalog in (each for each in catalogs if each.stem.lower() == stem):
                try:
                    _, meta = pyreadstat.read_sas7bcat(
                        str(catalog), output_format="dict", **settings
                    )
                except _READ_ERRORS as error:
                    notes.append(
                        f"The format catalogue {quote_for_message(catalog.name)} cannot be read "
                        f"({error}), so its value labels are not used. List coded columns in "
                        "`categorical`."
                    )
                else:
                    for name, value_labels in meta.value_labels.items():
                        labels[get_format_name(name)] = value_labels
    return labels


def _check_not_truncated(path: Path, suffix: str, origin: str, meta: Any, row_count: int) -> None:
    """Reject the truncated files that ReadStat reads without an error."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        is_complete = row_count >= (meta.number_rows or 0)
        if suffix == ".xpt":
            is_complete = _is_complete_xport(content, origin, meta)
        elif suffix == ".por":
            is_complete = content[-200:].rstrip(b" \r\n\0\x1a").endswith(b"Z")
        elif content[:11] == b"<stata_dta>":
            is_complete &= content.rfind(b"</stata_dta>") >= 0
        elif suffix == ".dta" and content[0] in (113, 114, 115):
            is_complete &= _is_complete_legacy_dta(content, row_count)
    if not is_complete:
        raise InputError(
            f"{quote_for_message(origin)} is truncated: it ends unexpectedly after {row_count:,} "
            "rows. Copy or export the file again."
        )


def _is_complete_legacy_dta(content: mmap.mmap, row_count: int) -> bool:
    """Whether the value label tables that follow the data of a Stata 8 to 12 file are whole."""

    def read_integer(offset: int, size: int = 4) -> int:
        return int.from_bytes(
            content[offset : offset + size], "big" if content[1] == 1 else "little"
        )

    header_bytes, column_count = 109, read_integer(4, 2)
    type_codes = content[header_bytes : header_bytes + column_count]
    # For each column: type, name, sort key, format, value label name and variable label.
    descriptor_bytes = 1 + 33 + 2 + (12 if content[0] == 113 else 49) + 33 + 81
    offset = header_bytes + column_count * descriptor_bytes + 2
    while read_integer(offset, 1):  # expansion fields
        offset += 5 + read_integer(offset + 1)
    numeric_bytes = {251: 1, 252: 2, 253: 4, 254: 4, 255: 8}  # other codes are string widths
    offset += 5 + row_count * sum(numeric_bytes.get(code, code) for code in type_codes)
    while table_bytes := read_integer(offset):
        offset += 40 + table_bytes
    return offset <= len(content)


def _is_complete_xport(content: mmap.mmap, origin: str, meta: Any) -> bool:
    """A transport file is whole 80-byte records, with only padding after its last row."""
    header = re.search(rb"HEADER RECORD\*{7}OBS(?:V8|  ) {3}HEADER RECORD!{7}(.{32})", content)
    if header is None or len(content) % _XPORT_RECORD_BYTES:
        return False
    if content.find(b"HEADER RECORD*******MEMB", header.end()) >= 0:
        raise InputError(
            f"{quote_for_message(origin)} contains several data sets. Export the one to analyse to "
            "its own file."
        )
    row_bytes = sum(meta.variable_storage_width.values()) or 1
    row_count, padding_bytes = divmod(len(content) - header.end(), row_bytes)
    # Version 8 can record the number of rows. Version 5 has zeros there.
    recorded = header[1][:15].strip()
    if recorded.isdigit() and int(recorded) > row_count:
        return False
    return not content[len(content) - padding_bytes :].strip(b" \0")


def _convert_to_cells(items: list[Any], storage_type: str) -> Cells:
    if storage_type == "string":
        return encode_text(items)
    if storage_type.startswith("int") and None not in items:
        return np.array(items, dtype=np.int64)
    return np.array(items, dtype=np.float32 if storage_type == "float" else np.float64)


def _apply_value_labels(cells: Cells, labels: ValueLabels, decode: Callable[[str], str]) -> Cells:
    if not labels:
        return cells
    texts = convert_to_text(cells)
    by_code = {
        decode(code) if isinstance(code, str) else format_number(code): decode(label)
        for code, label in labels.items()
    }
    # A scale with only its ends labelled is still a number.
    if isinstance(cells, np.ndarray) and not (texts.values and by_code.keys() >= set(texts.values)):
        return cells
    return EncodedText(
        texts.codes, [by_code.get(code) or code for code in texts.values], texts.values
    )
