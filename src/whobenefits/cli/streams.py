"""Standard output, with write errors raised as InputError."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from whobenefits.notices import InputError


class CheckedOutput:
    """A text stream whose write errors, other than a closed pipe, are InputErrors."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._convert_errors():
            return self._stream.write(text)

    def flush(self) -> None:
        with self._convert_errors():
            self._stream.flush()

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise
        except OSError as error:
            raise InputError(
                f"Cannot write to standard output: {error.strerror or error}. "
                "Free some space, or redirect it elsewhere."
            ) from None
        except UnicodeEncodeError as error:
            raise InputError(
                f"The encoding of standard output, {self._stream.encoding}, has no character "
                f"U+{ord(error.object[error.start]):04X}. "
                "Set the environment variable PYTHONIOENCODING to utf-8."
            ) from None
