"""Output to standard error: errors, notices and progress."""

import atexit
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
lazy from threading import Timer

lazy from rich.console import Console
lazy from rich.status import Status
lazy from rich.text import Text

from whobenefits.cli.commands import COMMANDS
lazy from whobenefits.cli.arguments import format_flag

# A message that includes a call to paste has both its Python and its shell form.
_PYTHON_CALL_PATTERN = r"(?m)^  wb\.\w+\(.*\)\n"
_CONTROL_CHARACTER_PATTERN = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"
_PROGRESS_DELAY_SECONDS = 1.5


def convert_options_to_flags(message: str) -> str:
    """Rewrite `control=`, `dose=True` and `method="cart"` in `message` as command-line flags."""

    def format_match(match: re.Match[str]) -> str:
        if not (name := match["quoted"] or match["keyword"]):
            return match[0]
        value = match["value"] or ""
        if value.startswith("["):
            value = "'" + value[1:-1].replace('", "', '","') + "'"
        return f"{_collect_flags()[name]} {value}".rstrip()

    return _compile_option_pattern().sub(format_match, re.sub(_PYTHON_CALL_PATTERN, "", message))


@cache
def _collect_flags() -> dict[str, str]:
    options = (option for command in COMMANDS for option in command.options.values())
    flags = {option.name: format_flag(option) for option in options if not option.is_positional}
    return flags | {"rules": flags["rule"]}


@cache
def _compile_option_pattern() -> re.Pattern[str]:
    names = "|".join(_collect_flags())
    return re.compile(
        rf"""
        "[^"\n]*"                                   # quoted user text, which is not rewritten
        | `(?P<quoted>{names})`
        | (?<![\w/.-])(?P<keyword>{names})=
          (?:True|(?P<value>"[^"\n]*"|\[[^\]\n]*\]|-?\w+))?
          (?:\ \(--[a-z-]+[^)]*\))?                 # the flag, if the message gives both forms
        """,
        re.VERBOSE,
    )


def escape_control_characters(text: str) -> str:
    """Text from a table may contain escape sequences, which a terminal would execute."""
    return re.sub(_CONTROL_CHARACTER_PATTERN, lambda match: repr(match[0])[1:-1], text)


def print_notice(message: str) -> None:
    text = escape_control_characters(convert_options_to_flags(message))
    print(text, file=sys.stderr, flush=True)


@contextmanager
def show_progress() -> Iterator[Callable[[str], None]]:
    """Yield a callback that sets the current step, which a terminal shows after a short delay."""
    if not sys.stderr.isatty():
        yield lambda step: None
        return

    status = Status("Starting", console=Console(stderr=True))
    atexit.register(status.stop)  # restores the cursor if the stack never unwinds
    timer = Timer(_PROGRESS_DELAY_SECONDS, status.start)
    timer.start()
    try:
        yield lambda step: status.update(Text(escape_control_characters(step)))
    finally:
        timer.cancel()
        timer.join()
        status.stop()
