"""Conversion between results and the JSON documents of the saved file."""

import math
from dataclasses import is_dataclass
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from whobenefits.notices import InputError
from whobenefits.storage import format1
from whobenefits.storage.bindings import BINDINGS
from whobenefits.storage.migrations import CURRENT_FORMAT, FORMATS, migrate_document

_BY_RECORD = {binding.record: binding for binding in BINDINGS}
_BY_STRUCT = {binding.struct: binding for binding in BINDINGS}


def encode_document(kind: str, result: Any, *, include_models: bool) -> bytes:
    """Serialise the attributes of `result` that the current schema of `kind` lists."""

    def convert(value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return str(value)
        if isinstance(value, np.ndarray):
            return _encode_array(value)
        binding = _BY_RECORD.get(type(value))
        if hasattr(value, "predict_arms") and not include_models and value is not mixture:
            return format1.OmittedModel()
        if binding is not None:
            attributes = binding.attributes.items()
            return binding.struct(**{key: convert(getattr(value, a)) for key, a in attributes})
        if isinstance(value, dict):
            return {key: convert(item) for key, item in value.items()}
        if isinstance(value, tuple | list):
            return [convert(item) for item in value]
        if hasattr(value, "predict_arms"):
            raise InputError(
                "This result predicts with a learner of your own, which cannot be stored without "
                "pickle. Keep its rules and estimates with save(path, model=False), "
                "or use the built-in models."
            )
        if is_dataclass(value):
            raise TypeError(f"{type(value).__name__} has no entry in storage.bindings.BINDINGS.")
        return value

    # SAHR's mixture defines the components, so it is kept like a rule.
    mixture, struct = getattr(result, "mixture", None), CURRENT_FORMAT.DOCUMENTS[kind]
    fields = {key: convert(getattr(result, key)) for key in struct.__struct_fields__}
    return msgspec.json.encode(struct(**fields))


def decode_document(kind: str, document: bytes, version: int) -> dict[str, Any]:
    """The attributes of the result in `document`, which was written in format `version`.

    Raises:
        ValueError: If the document does not fit the schema of that format.
    """
    # Without `strict`, "inf" and "nan" are read as numbers where a number belongs.
    struct = msgspec.json.decode(document, type=FORMATS[version].DOCUMENTS[kind], strict=False)
    return _build_value(msgspec.structs.asdict(migrate_document(struct, version)))


def _encode_array(array: np.ndarray) -> format1.Array:
    order: Any = "F" if array.flags.fnc else "C"
    dtype: Any = array.dtype.newbyteorder("<")
    return format1.Array(dtype.str, array.shape, order, array.astype(dtype).tobytes(order))


def _build_value(value: Any) -> Any:
    if isinstance(value, format1.Array):
        flat = np.frombuffer(value.data, value.dtype)
        return flat.reshape(value.shape, order=value.order).copy(value.order)
    if isinstance(value, Struct):
        binding = _BY_STRUCT[type(value)]
        attributes = binding.attributes.items()
        return binding.record(**{a: _build_value(getattr(value, key)) for key, a in attributes})
    if isinstance(value, dict):
        return {key: _build_value(item) for key, item in value.items()}
    return tuple(map(_build_value, value)) if isinstance(value, tuple) else value
