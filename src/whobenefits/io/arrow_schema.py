"""The Arrow types that a Parquet file records under `ARROW:schema`, read without pyarrow.

The value is a base64-encoded IPC message in FlatBuffers format. The slot numbers follow
Message.fbs and Schema.fbs of the Arrow format.
"""

import base64
import json
import struct
from dataclasses import dataclass

_INT_TYPE, _DURATION_TYPE = 2, 18
_TIME_UNITS = ("s", "ms", "us", "ns")


@dataclass(frozen=True)
class ArrowField:
    """The parts of a column's Arrow type that Parquet's own schema does not record."""

    is_dictionary: bool = False
    duration_unit: str | None = None
    period_frequency: str | None = None
    wide_integer_type: str | None = None  # DuckDB's name for a 128-bit integer


@dataclass(frozen=True)
class _FlatTable:
    buffer: bytes
    position: int

    def _unpack(self, code: str, position: int) -> int:
        return struct.unpack_from("<" + code, self.buffer, position)[0]

    def _locate(self, slot: int) -> int | None:
        vtable = self.position - self._unpack("i", self.position)
        entry = 4 + 2 * slot
        offset = entry < self._unpack("H", vtable) and self._unpack("H", vtable + entry)
        return self.position + offset if offset else None

    def _dereference(self, position: int) -> int:
        return position + self._unpack("I", position)

    def _read_vector(self, slot: int) -> tuple[int, int]:
        """The position of the first element, and the number of elements."""
        if (position := self._locate(slot)) is None:
            return 0, 0
        start = self._dereference(position)
        return start + 4, self._unpack("I", start)

    def read_scalar(self, slot: int, code: str, default: int = 0) -> int:
        position = self._locate(slot)
        return default if position is None else self._unpack(code, position)

    def read_table(self, slot: int) -> _FlatTable | None:
        position = self._locate(slot)
        return None if position is None else _FlatTable(self.buffer, self._dereference(position))

    def read_tables(self, slot: int) -> list[_FlatTable]:
        start, count = self._read_vector(slot)
        return [_FlatTable(self.buffer, self._dereference(start + 4 * i)) for i in range(count)]

    def read_string(self, slot: int) -> str:
        start, length = self._read_vector(slot)
        return self.buffer[start : start + length].decode(errors="replace")


def parse_arrow_schema(encoded: bytes) -> dict[str, ArrowField]:
    """The top-level fields by name. Raises ValueError if `encoded` is malformed."""
    # The continuation marker is absent before Arrow 0.15. The message length follows it.
    buffer = base64.b64decode(encoded).removeprefix(b"\xff" * 4)[4:]
    try:
        schema = _FlatTable(buffer, struct.unpack_from("<I", buffer)[0]).read_table(2)
        fields = schema.read_tables(1) if schema else []
        return {field.read_string(0): _parse_field(field) for field in fields}
    except (struct.error, LookupError) as error:
        raise ValueError(f"malformed ARROW:schema ({error})") from None


def _parse_field(field: _FlatTable) -> ArrowField:
    type_id, parameters = field.read_scalar(2, "B"), field.read_table(3)
    metadata = {pair.read_string(0): pair.read_string(1) for pair in field.read_tables(6)}
    duration_unit = period_frequency = wide_integer_type = None
    if parameters and type_id == _DURATION_TYPE:
        duration_unit = _TIME_UNITS[parameters.read_scalar(0, "h", default=1)]
    if parameters and type_id == _INT_TYPE and parameters.read_scalar(0, "i") == 128:
        wide_integer_type = "HUGEINT" if parameters.read_scalar(1, "B") else "UHUGEINT"
    if metadata.get("ARROW:extension:name") == "pandas.period":
        period_frequency = json.loads(metadata["ARROW:extension:metadata"])["freq"]
    is_dictionary = field.read_table(4) is not None
    return ArrowField(is_dictionary, duration_unit, period_frequency, wide_integer_type)
