"""Line wrapping for labels that contain the user's column names and category labels."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from unicodedata import east_asian_width

from whobenefits.report.formatting import escape_control_characters

FONT_SIZE = 9.0
LINE_HEIGHT = 11.5
_MIN_FONT_SIZE = 6.5
_MAX_LINE_COUNT = 4


@dataclass(frozen=True)
class WrappedText:
    lines: tuple[str, ...]
    font_size: float

    @property
    def text(self) -> str:
        return "\n".join(self.lines)

    @property
    def width(self) -> float:
        return max(estimate_text_width(line, self.font_size) for line in self.lines)

    @property
    def height(self) -> float:
        return len(self.lines) * LINE_HEIGHT

    @property
    def properties(self) -> dict[str, Any]:
        """Matplotlib text properties, with which "$" and TeX commands are drawn literally."""
        return {"fontsize": self.font_size, "parse_math": False, "usetex": False}


def estimate_text_width(text: str, font_size: float = FONT_SIZE) -> float:
    """A high estimate in points, because the browser chooses the font of an SVG."""
    return font_size * sum(map(_estimate_em_width, text))


def _estimate_em_width(character: str) -> float:
    if east_asian_width(character) in "WF" or character in "mwMW%@":
        return 1.0
    if character in " .,:;'\"()[]ijlftrI-":
        return 0.38
    return 0.74 if character.isupper() or character in "<>=+" else 0.62


def wrap_text(text: str, max_width: float) -> WrappedText:
    """Wrap `text` to `max_width` points, truncating it after `_MAX_LINE_COUNT` lines.

    A word may be a column name, so it is split only if it does not fit at the minimum font size.
    """
    words = escape_control_characters(text).split(" ")
    max_em_width = max(max(estimate_text_width(word, 1) for word in words), 1)
    font_size = min(FONT_SIZE, max_width / max_em_width - 0.01)
    if font_size < _MIN_FONT_SIZE:
        font_size = _MIN_FONT_SIZE
        words = [part for word in words for part in _split_word(word, max_width / font_size)]
    lines = [words[0]]
    for word in words[1:]:
        if estimate_text_width(joined := f"{lines[-1]} {word}", font_size) <= max_width:
            lines[-1] = joined
        elif len(lines) == _MAX_LINE_COUNT:
            lines[-1] = lines[-1][:-2] + "…"
            break
        else:
            lines.append(word)
    return WrappedText(tuple(lines), font_size)


def _split_word(word: str, max_em_width: float) -> Iterator[str]:
    part = ""
    for character in word:
        if part and estimate_text_width(part + character, 1) > max_em_width:
            yield part
            part = ""
        part += character
    yield part
