"""Parsing of a command line into a command and its keyword arguments."""

import re
import sys
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NoReturn
lazy import argparse

import whobenefits
from whobenefits.cli.commands import COMMANDS, Command
from whobenefits.notices import InputError
lazy from whobenefits.cli.arguments import format_flag, get_syntax
lazy from whobenefits.cli.plan import read_plan
lazy from whobenefits.options.definition import Option, Section
lazy from whobenefits.options.documentation import format_help
lazy from whobenefits.options.read import ALL_COLUMNS
lazy from whobenefits.options.suggestions import (
    find_similar_names,
    format_suggestion,
    suggest_options,
)
lazy from whobenefits.options.syntax import SWITCH


def parse_command_line(arguments: Sequence[str]) -> tuple[Command, dict[str, Any]]:
    """Return the command and the options that were given, so that the library's defaults apply."""
    name, *remaining = arguments or ["--help"]
    if name in ("-h", "--help", "help", "--version"):
        is_version = name == "--version"
        print(f"whobenefits {whobenefits.__version__}" if is_version else _format_overview())
        sys.exit(0)
    commands = {command.name: command for command in COMMANDS}
    if name not in commands:
        hint = format_suggestion(find_similar_names(name, commands))
        hint = hint or f"Choose from: {', '.join(commands)}."
        raise InputError(f'There is no command "{name}". {hint}')
    command = commands[name]
    values = _parse_flags(command, remaining)
    if "plan" in values:
        values = read_plan(command, values["plan"]) | values
    if "missing" in values:
        values["missing"] = _group_missing_codes(values["missing"])
    for option in command.options.values():
        if option.is_required and option.name not in values:
            raise InputError(
                f"{name} needs {format_flag(option)}, as in: whobenefits {name} {command.example}"
            )
    return command, values


def _group_missing_codes(items: list[str]) -> list[str] | dict[str, list[str]]:
    """`age=999` applies to one column. Any other item, such as `>=90`, applies to all columns."""
    codes_by_column: dict[str, list[str]] = {}
    for item in items:
        match = re.fullmatch(r"(.*[^<>!=])=(.+)", item)
        column, code = match.groups() if match else (ALL_COLUMNS, item)
        codes_by_column.setdefault(column, []).append(code)
    return items if codes_by_column.keys() <= {ALL_COLUMNS} else codes_by_column


def _format_overview() -> str:
    summaries = "\n".join(f"  {command.name:<10}{command.summary}" for command in COMMANDS)
    return (
        f"usage: whobenefits COMMAND [options]\n\n{whobenefits.__doc__}\n\n"
        f"commands:\n{summaries}\n\n"
        "Start with: whobenefits demo\n"
        "whobenefits COMMAND --help lists its options; whobenefits --version gives the version."
    )


def _build_parser(command: Command) -> argparse.ArgumentParser:
    # Defined here, so that argparse is imported only when a command is parsed.
    class Parser(argparse.ArgumentParser):
        def error(self, message: str) -> NoReturn:
            raise InputError(f"{message}. See {self.prog} --help.")

    options = command.options.values()
    positionals = [
        option.metavar if option.is_required else f"[{option.metavar}]"
        for option in options
        if option.is_positional
    ]
    usage_notes = dict.fromkeys(get_syntax(option).usage_note for option in options)
    parser = Parser(
        prog=f"whobenefits {command.name}",
        usage=" ".join(["%(prog)s", *positionals, "[options]"]),
        description=(
            f"{command.summary[0].upper()}{command.summary[1:]}. For example:\n\n"
            f"  whobenefits {command.name} {command.example}"
        ),
        epilog="\n".join(filter(None, usage_notes)) or None,
        formatter_class=partial(argparse.RawDescriptionHelpFormatter, max_help_position=28),
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
        color=False,  # colour support takes longer to import than all the option definitions
    )
    # argparse omits empty groups from --help.
    groups = {section: parser.add_argument_group(section.value) for section in Section}
    for option in options:
        add_argument, flag = groups[option.section].add_argument, format_flag(option)
        help_text = format_help(option).replace("%", "%%")
        if option.is_positional:
            add_argument(option.name, nargs="?", metavar=option.metavar, help=help_text)
        elif option.syntax is SWITCH:
            add_argument(flag, action="store_true", help=help_text)
            # Overrides a switch that a plan file sets.
            negated_flag = f"--no-{flag[2:]}"
            add_argument(
                negated_flag, dest=option.name, action="store_false", help=argparse.SUPPRESS
            )
        else:
            metavar = option.metavar or get_syntax(option).metavar
            add_argument(flag, action="append", metavar=metavar, help=help_text)
    return parser


def _parse_flags(command: Command, arguments: Sequence[str]) -> dict[str, Any]:
    options = command.options
    namespace, unknown_arguments = _build_parser(command).parse_known_intermixed_args(
        _attach_negative_values(arguments, options.values())
    )
    if unknown_arguments:
        raise InputError(_describe_unknown_arguments(command, unknown_arguments))
    values = {name: _parse_value(options[name], raw) for name, raw in vars(namespace).items()}
    # With the usage `[F.wb] FILE`, a single path is the table unless it ends in .wb.
    has_single_path = "file" in options and "saved" in values and "file" not in values
    if has_single_path and not values["saved"].endswith(".wb"):
        values["file"] = values.pop("saved")
    return values


def _attach_negative_values(arguments: Sequence[str], options: Iterable[Option]) -> list[str]:
    """argparse would parse the values in `--missing -99,-98` and `--at-least -1e3` as flags."""
    value_flags = {format_flag(option) for option in options if option.syntax is not SWITCH}
    joined: list[str] = []
    for argument in arguments:
        if joined and joined[-1] in value_flags and re.match(r"-[\d.]", argument):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    return joined


def _parse_value(option: Option, raw: Any) -> Any:
    """Convert what argparse stored: for a flag with a value, one string per occurrence."""
    syntax, flag = get_syntax(option), format_flag(option)
    if option.is_positional or syntax is SWITCH:
        return raw
    if not syntax.is_list and len(set(raw)) > 1:
        raise InputError(f"{flag} takes one value, but was given {len(raw)}. Keep one.")
    values = []
    for text in raw:
        try:
            values.append(syntax.parse(text))
        except ValueError:
            raise InputError(f'{flag} must be {syntax.description}, not "{text}".') from None
    return [item for value in values for item in value] if syntax.is_list else values[0]


def _describe_unknown_arguments(command: Command, arguments: list[str]) -> str:
    flags = [argument.partition("=")[0] for argument in arguments if re.match("-.", argument)]
    if not flags:
        return (
            f'{command.name} did not expect "{arguments[0]}". Separate a list with commas, and '
            "quote a value that contains spaces or a *."
        )
    flag = flags[0]
    if owners := [
        each.name for each in COMMANDS if flag in map(format_flag, each.options.values())
    ]:
        hint = f"It is for {', '.join(owners)}."
    else:
        names = suggest_options(flag, command.options)
        hint = format_suggestion([format_flag(command.options[name]) for name in names])
    hint = hint or f"See whobenefits {command.name} --help."
    return f"{command.name} has no option {flag}. {hint}"
