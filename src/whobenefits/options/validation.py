"""Normalisation and validation of option values, according to their definitions."""

from collections.abc import Sequence
from numbers import Integral, Real
from types import NoneType
from typing import Any, Literal, get_origin

from whobenefits.notices import InputError
from whobenefits.options.definition import Bounds, Option, collect_options
from whobenefits.options.syntax import COLUMN_LIST, LABEL


def validate_fields(record: object) -> None:
    """Normalise each field of a frozen options dataclass in place, and validate it.

    Raises:
        InputError: A value is outside its option's bounds or choices.
    """
    record_type: type = type(record)
    for name, option in collect_options(record_type).items():
        value = _normalize_value(option, getattr(record, name))
        object.__setattr__(record, name, value)
        if value is not None or option.default is not None:
            _check_value(option, value)


def check_number(name: str, value: Any, bounds: Bounds, *, is_integer: bool = False) -> None:
    """Raise InputError unless `value`, of the option `name`, is finite and within `bounds`."""
    is_number = isinstance(value, Integral if is_integer else Real) and not isinstance(value, bool)
    if is_number and abs(value) < float("inf"):
        is_too_low = bounds.minimum is not None and value < bounds.minimum
        is_too_high = bounds.maximum is not None and value > bounds.maximum
        if value == bounds.sentinel or not (is_too_low or is_too_high):
            return
    expected = "an integer" if is_integer else "a number"
    expected += f" of {bounds}" if str(bounds) else ""
    expected += "" if bounds.sentinel is None else f", or {bounds.sentinel}"
    raise InputError(f"{name}= must be {expected}, not {value!r}.")


def is_iterable(value: Any) -> bool:
    try:
        iter(value)
    except TypeError:
        return False
    return True


def _normalize_value(option: Option, value: Any) -> Any:
    """Convert a NumPy scalar to a Python one, and any collection of column names to a tuple."""
    is_numpy_scalar = type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0
    # A label keeps its type, since it is compared with the values of a column.
    if is_numpy_scalar and option.syntax is not LABEL:
        value = value.item()
    if option.syntax is not COLUMN_LIST or isinstance(value, str | None):
        return value
    if not is_iterable(value):
        raise InputError(f"{option.name}= must be a column name or a list of names, not {value!r}.")
    return tuple(map(str, value))


def _check_value(option: Option, value: Any) -> None:
    members = [member for member in option.member_types if member is not NoneType]
    if members == [bool]:
        _check_choice(option.name, value, (True, False))
    elif all(get_origin(member) is Literal for member in members):
        _check_choice(option.name, value, option.choices)
    elif option.bounds is not None and not (str in members and isinstance(value, str)):
        check_number(option.name, value, option.bounds, is_integer=int in members)


def _check_choice(name: str, value: Any, choices: Sequence[Any]) -> None:
    # The type is tested first, because comparing an array with a choice gives an array.
    if not isinstance(value, str | Real) or value not in choices:
        raise InputError(f"{name}= must be one of {', '.join(map(repr, choices))}, not {value!r}.")
