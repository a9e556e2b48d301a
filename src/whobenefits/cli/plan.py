"""Plan files: a command's options, written in TOML."""

import tomllib
from pathlib import Path
from typing import Any

from whobenefits.cli.arguments import get_syntax
from whobenefits.cli.commands import Command
from whobenefits.notices import InputError
from whobenefits.options.suggestions import format_suggestion, suggest_options
from whobenefits.options.syntax import CODE_LIST, PATH


def read_plan(command: Command, plan_path: str) -> dict[str, Any]:
    """Return the options that the plan sets, in the form that their flags would give them."""
    path = Path(plan_path).expanduser()
    try:
        entries = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(f'The plan "{plan_path}" cannot be read as TOML: {reason}.') from None
    options = {name: option for name, option in command.options.items() if name != "plan"}
    values: dict[str, Any] = {}
    for key, value in entries.items():
        option = options.get(key.replace("-", "_"))
        if option is None:
            # TOML reads R's `conf.level = 0.9` as the table `conf` with the key `level`.
            is_dotted = isinstance(value, dict) and len(value) == 1
            dotted_hints = suggest_options(f"{key}.{min(value)}", options) if is_dotted else []
            hint = format_suggestion(dotted_hints or suggest_options(key, options))
            raise InputError(
                f'The plan "{plan_path}" sets "{key}", which is not an option of {command.name}. '
                + (hint or "Remove it.")
            )
        if option.name in values:
            raise InputError(f'The plan "{plan_path}" sets "{option.name}" twice. Keep one.')
        syntax = get_syntax(option)
        if syntax is CODE_LIST and isinstance(value, dict):
            value = _flatten_missing_codes(value)
        items = value if syntax.is_list and isinstance(value, list) else [value]
        if any(type(item) not in syntax.plan_types for item in items):
            raise InputError(
                f'"{key}" in the plan "{plan_path}" must be {syntax.description}, not {value!r}.'
            )
        if syntax is PATH and value != "-":
            value = str(path.parent / Path(value).expanduser())
        values[option.name] = list(map(str, items)) if syntax.is_list else value
    return values


def _flatten_missing_codes(codes_by_column: dict[str, Any]) -> list[str]:
    return [
        f"{column}={code}"
        for column, codes in codes_by_column.items()
        for code in (codes if isinstance(codes, list) else [codes])
    ]
