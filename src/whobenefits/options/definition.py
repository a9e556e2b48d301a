"""The definition of one option, and its extraction from a dataclass."""

from dataclasses import KW_ONLY, MISSING, dataclass, fields, replace
from enum import StrEnum
from functools import cache
from typing import Any, Literal, Protocol, Union, get_args, get_origin

from whobenefits.options.syntax import ValueSyntax


class Section(StrEnum):
    """The headings of `--help`. Signatures and docstrings list options in the same order."""

    INPUT = "input"
    COLUMNS = "columns"
    DESIGN = "design"
    SEARCH = "search"
    POLICY = "policy"
    ESTIMATOR = "estimator"
    OUTPUT = "output"
    READING = "reading the file"
    EXECUTION = "execution"


class SupportsFit(Protocol):
    """A scikit-learn style estimator."""

    def fit(self, *args: Any, **kwargs: Any) -> Any: ...


@dataclass(frozen=True, eq=False, repr=False)
class Bounds:
    """The inclusive range of a numeric option. `sentinel` is also accepted, outside the range."""

    minimum: float | None = None
    maximum: float | None = None
    sentinel: int | None = None

    def __str__(self) -> str:
        limits = (("at least", self.minimum), ("at most", self.maximum))
        return " and ".join(f"{words} {limit}" for words, limit in limits if limit is not None)


@dataclass(frozen=True, eq=False, repr=False)
class Option:
    """What a field's name, type and default do not say about an option.

    Attributes:
        section: Where the option is listed.
        syntax: Its command-line form, or None if it exists only in Python.
        summary: One short sentence, for `--help` and the docstring.
        details: Further sentences, for the docstring only.
        metavar: The placeholder in `--help`, if not that of `syntax`.
        bounds: The valid range of a number.
        is_required: Whether a call must give a value.
        name: Set by `collect_options` from the field, like the three attributes that follow.
        annotation: The type that the option accepts.
        default: The field's default, or None if it has none.
        is_positional: Whether a call may give the value without the name.
    """

    section: Section
    syntax: ValueSyntax | None
    summary: str
    details: str = ""
    _: KW_ONLY
    metavar: str = ""
    bounds: Bounds | None = None
    is_required: bool = False
    name: str = ""
    annotation: Any = Any
    default: Any = None
    is_positional: bool = False

    @property
    def member_types(self) -> tuple[Any, ...]:
        """The members of `annotation` if it is a union, and otherwise `annotation` alone."""
        is_union = get_origin(self.annotation) is Union
        return get_args(self.annotation) if is_union else (self.annotation,)

    @property
    def choices(self) -> tuple[Any, ...]:
        """The values of each `Literal` in `annotation`."""
        literals = (member for member in self.member_types if get_origin(member) is Literal)
        return tuple(value for literal in literals for value in get_args(literal))


@cache
def collect_options(record_type: type) -> frozendict[str, Option]:
    """Return the options that the constructor of a dataclass accepts, by name."""
    options = {}
    for field in fields(record_type):
        if field.init:
            annotation, option = get_args(field.type)
            options[field.name] = replace(
                option,
                name=field.name,
                annotation=annotation,
                default=None if field.default is MISSING else field.default,
                is_positional=not field.kw_only,
            )
    return frozendict(options)
