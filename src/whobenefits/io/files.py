"""Format detection and decompression for a path or standard input."""

import gzip
import shutil
import sys
import zipfile
import zlib
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from whobenefits.io.cells import quote_for_message
from whobenefits.io.database import DatabaseStore, Workspace
from whobenefits.io.lakehouse import is_delta_table, open_delta_store, reject_managed_tables
from whobenefits.io.parquet import open_parquet_store
from whobenefits.io.store import Store
from whobenefits.notices import InputError
from whobenefits.options.read import ReadOptions
lazy from whobenefits.io.delimited import open_delimited_store
lazy from whobenefits.io.excel import open_excel_store
lazy from whobenefits.io.statistical import open_statistical_store

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
STATISTICAL_SUFFIXES = (".dta", ".sav", ".zsav", ".por", ".sas7bdat", ".xpt")
# Magic bytes take precedence over the file extension, which standard input lacks.
FILE_SIGNATURES = {
    b"\x1f\x8b": ".gz",
    b"PAR1": ".parquet",
    b"PK\x03\x04": ".zip",
    b"\xd0\xcf\x11\xe0": ".xls",
    b"<stata_dta>": ".dta",
    b"$FL2": ".sav",
    b"$FL3": ".zsav",
    b"HEADER RECORD*": ".xpt",
}


def open_file_store(name: str, options: ReadOptions) -> Store:
    origin = "standard input" if name == "-" else name
    with ExitStack() as cleanup:
        workspace = Workspace()
        cleanup.callback(workspace.close)
        try:
            path, suffix = _extract_file(name, origin, workspace.directory, options.sheet)
            store: Store
            if suffix in STATISTICAL_SUFFIXES:
                store = open_statistical_store(path, suffix, origin, options)
            elif path.is_dir() and is_delta_table(path):
                store = open_delta_store(workspace, path, origin, options)
            elif suffix == ".parquet":
                reject_managed_tables(path)
                store = open_parquet_store(workspace, path, origin, options)
            elif suffix in WORKBOOK_SUFFIXES:
                store = open_excel_store(workspace, path, origin, options)
            else:
                store = open_delimited_store(workspace, path, origin, options)
        except FileNotFoundError:
            raise InputError(
                f"There is no file {quote_for_message(name)}. Check the path."
            ) from None
        except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
            reason = getattr(error, "strerror", None) or error
            raise InputError(f"{quote_for_message(origin)} cannot be read: {reason}.") from None
        if isinstance(store, DatabaseStore):
            cleanup.pop_all()
        return store


def _extract_file(name: str, origin: str, directory: Path, member: str | None) -> tuple[Path, str]:
    """The path of an uncompressed, seekable file, and the suffix of its format."""
    path = Path(name).expanduser()
    if name == "-":
        path = _copy_stream(sys.stdin.buffer, directory / "input")
    elif path.is_dir():
        return path, ".parquet"
    elif not path.is_file():  # a pipe
        with path.open("rb") as pipe:
            path = _copy_stream(pipe, directory / "input")
    if _detect_suffix(path) == ".gz":
        with gzip.open(path) as compressed:
            path = _copy_stream(compressed, directory / f"unpacked{Path(path.stem).suffix}")  # type: ignore[arg-type]
    if _detect_suffix(path) == ".zip":
        with zipfile.ZipFile(path) as archive:
            members = [
                entry
                for entry in archive.namelist()
                if not entry.endswith("/") and not entry.startswith("__MACOSX")
            ]
            if {"[Content_Types].xml", "content.xml"} & set(members):
                return path, ".xlsx"
            catalogs = [entry for entry in members if entry.lower().endswith(".sas7bcat")]
            members = [entry for entry in members if entry not in catalogs] or members
            if len(members) != 1 and member not in members:
                raise InputError(
                    f"{quote_for_message(origin)} contains several files: "
                    f"{', '.join(map(quote_for_message, members[:20]))}. Name one with `sheet`."
                )
            member_name = member if member in members else members[0]
            with archive.open(member_name) as compressed:
                path = _copy_stream(compressed, directory / f"member{Path(member_name).suffix}")
            stems = {"formats": "formats", Path(member_name).stem.lower(): "member"}
            for catalog in catalogs:
                stem = stems.get(Path(catalog).stem.lower())
                if stem and Path(catalog).parent == Path(member_name).parent:
                    with archive.open(catalog) as compressed:
                        _copy_stream(compressed, directory / f"{stem}.sas7bcat")
    if not path.stat().st_size:
        raise InputError(
            f"{quote_for_message(origin)} is empty. It requires a header and rows of data."
        )
    return path, ".xlsx" if _detect_suffix(path) == ".zip" else _detect_suffix(path)


def _detect_suffix(path: Path) -> str:
    with path.open("rb") as file:
        magic_bytes = file.read(16)
    extension = path.suffix.lower()
    matching_suffixes = (
        suffix for signature, suffix in FILE_SIGNATURES.items() if magic_bytes.startswith(signature)
    )
    return next(
        matching_suffixes, extension if extension in (*STATISTICAL_SUFFIXES, ".parquet") else ".csv"
    )


def _copy_stream(stream: IO[bytes], path: Path) -> Path:
    with path.open("wb") as output_file:
        shutil.copyfileobj(stream, output_file)
    return path
