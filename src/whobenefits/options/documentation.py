"""Signatures, docstrings and `--help` text, generated from the option definitions."""

from collections.abc import Callable, Iterable
from typing import Any
lazy import inspect
lazy import textwrap

from whobenefits.options.definition import Option, Section, collect_options

_DOCSTRING_WIDTH = 92
_RETURNS_HEADING = "\nReturns:\n"


def declare_signature[**P](signature_type: Callable[P, object]) -> _SignatureDecorator[P]:
    """Give a function that takes `**options` the parameters of a dataclass constructor.

    Type checkers see them through `P`. At run time they become the function's `__signature__`
    and annotations, and an `Args:` section before the `Returns:` section of its docstring.
    """
    assert isinstance(signature_type, type)
    return _SignatureDecorator(sort_options(collect_options(signature_type).values()))


class _SignatureDecorator[**P]:
    def __init__(self, options: list[Option]) -> None:
        self._options = options

    def __call__[R](self, function: Callable[..., R]) -> Callable[P, R]:
        return_type = function.__annotations__["return"]
        parameters = [_build_parameter(option) for option in self._options]
        signature = inspect.Signature(parameters, return_annotation=return_type)
        function.__signature__ = signature  # type: ignore[attr-defined]
        function.__annotations__ = {each.name: each.annotation for each in parameters}
        function.__annotations__["return"] = return_type
        if function.__doc__:  # None under python -OO
            entries = "\n".join(map(_format_docstring_entry, self._options))
            function.__doc__ = function.__doc__.replace(
                _RETURNS_HEADING, f"\nArgs:\n{entries}\n{_RETURNS_HEADING}"
            )
        return function


def sort_options(options: Iterable[Option]) -> list[Option]:
    """Order options by section, positional ones first."""
    sections = list(Section)
    return sorted(options, key=lambda each: (not each.is_positional, sections.index(each.section)))


def format_help(option: Option) -> str:
    """Return the description of `option` in `--help`."""
    sentences = [option.summary, _describe_choices(option, quote="")]
    if option.default is not False and option.default not in (None, ()):
        sentences.append(f"Default: {option.default}.")
    return " ".join(filter(None, sentences))


def _is_input(option: Option) -> bool:
    return option.section is Section.INPUT


def _build_parameter(option: Option) -> inspect.Parameter:
    parameter = inspect.Parameter
    is_nullable = option.default is None and option.annotation is not Any
    return parameter(
        option.name,
        parameter.POSITIONAL_OR_KEYWORD if option.is_positional else parameter.KEYWORD_ONLY,
        default=parameter.empty if _is_input(option) else option.default,
        annotation=option.annotation | None if is_nullable else option.annotation,
    )


def _format_docstring_entry(option: Option) -> str:
    sentences = [option.summary, _describe_choices(option, quote="`"), option.details]
    if option.bounds is not None and str(option.bounds) and option.bounds.sentinel is None:
        subject = "A number must be" if str in option.member_types else "Must be"
        sentences.append(f"{subject} {option.bounds}.")
    if option.is_required:
        sentences.append("Required.")
    elif not _is_input(option):
        sentences.append(f"Default: `{_format_literal(option.default)}`.")
    return textwrap.fill(
        f"{option.name}: {' '.join(filter(None, sentences))}",
        _DOCSTRING_WIDTH,
        initial_indent=" " * 4,
        subsequent_indent=" " * 8,
        break_on_hyphens=False,
    )


def _describe_choices(option: Option, quote: str) -> str:
    choices = [f"{quote}{_format_literal(choice)}{quote}" for choice in option.choices]
    return f"One of {', '.join(choices[:-1])} or {choices[-1]}." if len(choices) > 1 else ""


def _format_literal(value: Any) -> str:
    return repr(value).replace("'", '"')
