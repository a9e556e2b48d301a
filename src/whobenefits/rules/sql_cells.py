"""SQL expressions that read a cell of a text column as the table reader does.

The database may have typed a column that the analysed table held as text, so these expressions
accept both.
"""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from whobenefits.io.columns import normalize_label
from whobenefits.io.schema import ColumnSchema
from whobenefits.rules.sql_dialects import Dialect

WHITESPACE = " \t\n\r\u00a0"
_NORMALIZATION_FORMS: tuple[Literal["NFC", "NFD"], ...] = ("NFC", "NFD")
_TO_ASCII = {"(": "-", "−": "-", "－": "-", "．": ".", "，": ","}
# Characters assumed if the storage is unknown: `_SIGNS` always, and `_UNITS_AND_MARKS` if a decimal
# mark was recorded.
_SIGNS = "()−"
_UNITS_AND_MARKS = " '’\u00a0\u202f$€£¥₹%.,"


@dataclass(frozen=True)
class Cell:
    column: ColumnSchema
    dialect: Dialect

    @property
    def name(self) -> str:
        return self.dialect.quote_name(self.column.name)

    @property
    def text(self) -> str:
        return f"CAST({self.name} AS {self.dialect.text_type})"

    def write_trimmed(self, whitespace: str = WHITESPACE) -> str:
        """The text without surrounding spaces or other `whitespace`."""
        others = [f"{self.dialect.character_function}({ord(x)})" for x in whitespace if x != " "]
        if not others:
            return f"TRIM({self.text})"
        return f"{self.dialect.trim_function}({self.text}, ' ' || {' || '.join(others)})"

    def write_keys(self, spellings: Iterable[str]) -> list[str]:
        """What LOWER of the trimmed text gives for each spelling.

        Beyond ASCII, LOWER depends on the database and its locale. So the database lowers those
        spellings itself, and their usual capitalisations are listed too.
        """
        forms = set()
        for spelling in spellings:
            trimmed = spelling.strip(WHITESPACE)
            cases = {
                trimmed,
                trimmed.lower(),
                trimmed.upper(),
                trimmed.title(),
                trimmed.capitalize(),
            }
            cases |= {
                unicodedata.normalize(form, case) for case in cases for form in _NORMALIZATION_FORMS
            }
            forms |= {
                form.lower() if form.isascii() else form
                for form in cases
                if normalize_label(form) == normalize_label(trimmed)
            }
        literals = map(self.dialect.quote_text, sorted(forms))
        return [x if x.isascii() else f"LOWER({x})" for x in literals]

    def write_has_digit(self) -> str:
        """Every number and date has a digit; NULL, NaN and the usual missing markers have none."""
        digits = {x: str(int(x)) for x in self.column.characters if x.isdecimal()}
        return self.dialect.has_digit.format(self._write_replacements(digits))

    def write_number(self) -> str:
        column, dialect = self.column, self.dialect
        characters = column.characters
        if column.storage == "unknown":
            characters = _SIGNS + (_UNITS_AND_MARKS if column.decimal else "")
        replacements = {x: _translate_character(x, column.decimal or ".") for x in characters}
        # Deletions come first: a point that groups thousands goes before a comma becomes a point.
        replacements = {
            x: replacements[x]
            for x in sorted(replacements, key=replacements.__getitem__)
            if replacements[x] != x
        }
        number = f"CAST({self.name} AS {dialect.double_type})"
        if not replacements:
            return number
        parsed = f"CAST({self._write_replacements(replacements)} AS {dialect.double_type})"
        # A typed number survives the round trip through text, unless its point would be deleted
        # or SQLite would round it.
        if "." not in replacements and dialect.name != "sqlite":
            return parsed
        type_name = f"LOWER(CAST({dialect.type_function}({self.name}) AS {dialect.text_type}))"
        return (
            f"CASE WHEN SUBSTR({type_name}, 1, 4) IN ('text', 'char', 'varc', 'stri') "
            f"THEN {parsed} ELSE {number} END"
        )

    def _write_replacements(self, replacements: dict[str, str]) -> str:
        text, quote = self.text, self.dialect.quote_text
        for old, new in replacements.items():
            text = f"REPLACE({text}, {quote(old)}, {quote(new)})"
        return text


def _translate_character(character: str, decimal: str) -> str:
    """Its replacement in a number that CAST accepts: "" for a unit or a grouping mark."""
    character = _TO_ASCII.get(character, character)
    if character.isdecimal():
        return str(int(character))
    if character == decimal:
        return "."
    return character if character in "+-eE" else ""
