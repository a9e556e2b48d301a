"""The saved file: a zip archive of a manifest and one JSON document. See docs/file-format.md."""

import hashlib
import os
import zipfile
import zlib
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from whobenefits.io.cells import quote_for_message
from whobenefits.io.write import write_result_file
from whobenefits.notices import InputError
from whobenefits.storage.codec import decode_document, encode_document
from whobenefits.storage.migrations import CURRENT_VERSION

FORMAT_NAME = "whobenefits"
MAX_DOCUMENT_BYTES = 200_000_000  # uncompressed

_MAX_MANIFEST_BYTES = 100_000
_MANIFEST, _DOCUMENT = "manifest.json", "result.json"
# What zipfile, msgspec and the migrations raise for altered bytes.
_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    ValueError,
)


class _Header(msgspec.Struct):
    """The part of the manifest that every version will have."""

    format: str
    version: int


class _Manifest(_Header):
    kind: str
    sha256: str
    written_by: str


def write_archive(
    path: str | os.PathLike[str], kind: str, result: Any, *, include_models: bool
) -> None:
    """Write `result` atomically, as a document of `kind` in the current format."""
    document = encode_document(kind, result, include_models=include_models)
    if len(document) > MAX_DOCUMENT_BYTES:
        raise InputError(
            f"This result needs {len(document):,} bytes, and a saved file holds "
            f"{MAX_DOCUMENT_BYTES:,}. Exclude the columns that have very many labels."
        )
    digest = hashlib.sha256(document).hexdigest()
    manifest = _Manifest(FORMAT_NAME, CURRENT_VERSION, kind, digest, version("whobenefits"))
    with (
        write_result_file(path, result.input_path) as temporary_path,
        zipfile.ZipFile(temporary_path, "w") as archive,
    ):
        for name, content in ((_MANIFEST, msgspec.json.encode(manifest)), (_DOCUMENT, document)):
            # A bare ZipInfo has a fixed date, so the same result gives the same bytes.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


def read_archive(path: str | os.PathLike[str]) -> tuple[str, dict[str, Any]]:
    """The kind and the attributes of the result at `path`. Nothing in the file is run as code."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"load takes the path of a saved result, not a {type(path).__name__}.")
    name = quote_for_message(os.fspath(path))
    file = Path(path).expanduser()
    try:
        with file.open("rb") as stream:
            prefix = stream.read(64)
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror}. Check the path.") from None
    try:
        with zipfile.ZipFile(file) as archive:
            return _read_members(archive, name)
    except InputError:
        raise
    except _CORRUPTION_ERRORS as error:
        # A zip archive begins with its first member's name, which survives truncation.
        if _MANIFEST.encode() in prefix:
            raise _build_corruption_error(name, str(error)) from None
        raise _build_file_type_error(name) from None


def _read_members(archive: zipfile.ZipFile, name: str) -> tuple[str, dict[str, Any]]:
    text = _read_member(archive, _MANIFEST, _MAX_MANIFEST_BYTES, name)
    try:
        header = msgspec.json.decode(text, type=_Header)
    except msgspec.DecodeError:
        raise _build_file_type_error(name) from None
    if header.format != FORMAT_NAME or header.version < 1:
        raise _build_file_type_error(name)
    if header.version > CURRENT_VERSION:
        raise InputError(
            f"{name} was saved in format {header.version} by a newer whobenefits, and this one "
            f"reads up to format {CURRENT_VERSION}. Upgrade whobenefits."
        )
    manifest = msgspec.json.decode(text, type=_Manifest)
    document = _read_member(archive, _DOCUMENT, MAX_DOCUMENT_BYTES, name)
    # LightGBM's parser can crash the process on altered text, so this comes before any decoding.
    if hashlib.sha256(document).hexdigest() != manifest.sha256:
        raise _build_corruption_error(name, "its checksum does not match")
    return manifest.kind, decode_document(manifest.kind, document, header.version)


def _read_member(archive: zipfile.ZipFile, member: str, max_bytes: int, name: str) -> bytes:
    entry = archive.getinfo(member)
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise _build_corruption_error(name, f"{member} has an unknown compression method")
    if entry.file_size > max_bytes:
        raise _build_corruption_error(name, f"{member} is larger than {max_bytes:,} bytes")
    with archive.open(entry) as stream:
        return stream.read(max_bytes)


def _build_file_type_error(name: str) -> InputError:
    return InputError(
        f"{name} is not a result saved by whobenefits. Give a file written by save or --save."
    )


def _build_corruption_error(name: str, reason: str) -> InputError:
    return InputError(f"{name} is damaged ({reason}). Copy it again, or save the result again.")
