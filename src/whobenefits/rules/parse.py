"""A recursive-descent parser for rule text. The text is never executed.

disjunction = conjunction ("or" conjunction)*
conjunction = term ("and" term)*
term        = "not" term | "(" disjunction ")" | "everyone" | condition ["or" "missing"]
condition   = name test | bound operator name [operator bound]
test        = operator bound | ("=" | "!=") value | ["not"] "in" "(" values ")"
            | "between" bound "and" bound | "is" ["not"] "missing"
"""

import re
from collections.abc import Callable
from typing import NamedTuple, NoReturn, Protocol, Self

from msgspec.structs import replace

from whobenefits.notices import InputError
from whobenefits.rules.conditions import Among, Condition, Missing, Range
from whobenefits.rules.literals import (
    DATE,
    KEYWORDS,
    escape_rule_text,
    parse_date,
    parse_number,
    parse_quoted,
)

MAX_CHARACTERS = 1_000_000
MAX_CONDITIONS = 200
MAX_NESTING_DEPTH = 20

_QUOTED = "|".join(rf"{q}(?:[^{q}\\]|\\.|{q}{q})*+{q}" for q in "\"'`")
_WORD_CHARACTER = r"""[^\s()\[\],<>=!&|"'`≤≥≠]"""
_TOKEN = re.compile(
    rf"(?P<quoted>{_QUOTED})|(?P<word>{DATE.pattern}(?!{_WORD_CHARACTER})|{_WORD_CHARACTER}+)"
    r"|(?P<symbol><>|[<>=!]=|&&|\|\||\S)",
    re.DOTALL,
)
_SYNONYMS = {
    "==": "=",
    "<>": "!=",
    "≠": "!=",
    "≤": "<=",
    "≥": ">=",
    "[": "(",
    "]": ")",
    "&": "and",
    "&&": "and",
    "|": "or",
    "||": "or",
    "null": "missing",
}
_MIRRORED_OPERATORS = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_ERROR_CONTEXT_LENGTH = 30  # characters shown on each side of a syntax error


class Token(NamedTuple):
    kind: str  # "word", "quoted", "end", or the keyword or symbol itself
    text: str
    offset: int


class RuleNode(Protocol):
    """The structure of `Rule`, whose module imports this one."""

    @property
    def conditions(self) -> tuple[Condition, ...]: ...

    @property
    def unless(self) -> tuple[Self, ...]: ...


type RuleFactory[R] = Callable[[tuple[Condition, ...], tuple[R, ...]], R]


def parse_rule[R: RuleNode](text: str, build_rule: RuleFactory[R]) -> R:
    """Parse `text`, constructing each node with `build_rule(conditions, unless)`."""
    if not isinstance(text, str):
        raise InputError(f"A rule must be a str, such as 'age > 65', not {type(text).__name__}.")
    if len(text) > MAX_CHARACTERS:
        raise InputError(
            f"The rule has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}. "
            "Compute a long list of labels as a column, and name that column instead."
        )
    parser = _Parser(text, build_rule)
    rule = parser.parse_disjunction(depth=0)
    parser.expect_token("end", '"and", "or" or the end of the rule (quote a label that has spaces)')
    return rule


def _build_token(match: re.Match[str]) -> Token:
    kind, text = str(match.lastgroup), match[0]
    if kind == "quoted":
        text = parse_quoted(text)
    elif kind == "symbol" or text.lower() in KEYWORDS:
        kind = _SYNONYMS.get(text.lower(), text.lower())
    return Token(kind, text, match.start())


class _Parser[R: RuleNode]:
    def __init__(self, text: str, build_rule: RuleFactory[R]) -> None:
        self.text = text
        self.build_rule = build_rule
        self.tokens: list[Token] = []
        self.position = 0
        self.condition_count = 0
        for token in map(_build_token, _TOKEN.finditer(text)):
            if token.kind in ('"', "'", "`"):
                self.raise_syntax_error("this quote is never closed", token)
            self.tokens.append(token)

    def parse_disjunction(self, depth: int) -> R:
        operands = [self.parse_conjunction(depth)]
        while self.accept_token("or"):
            operands.append(self.parse_conjunction(depth))
        if len(operands) == 1:
            return operands[0]
        return self.build_rule((), (self.build_rule((), tuple(operands)),))  # De Morgan's law

    def parse_conjunction(self, depth: int) -> R:
        terms = [self.parse_term(depth)]
        while self.accept_token("and"):
            terms.append(self.parse_term(depth))
        return self.build_rule(
            tuple(condition for term in terms for condition in term.conditions),
            tuple(rule for term in terms for rule in term.unless),
        )

    def parse_term(self, depth: int) -> R:
        if depth > MAX_NESTING_DEPTH:
            self.raise_syntax_error(
                f"the rule nests more than {MAX_NESTING_DEPTH} levels deep; simplify it"
            )
        if self.accept_token("not"):
            return self.build_rule((), (self.parse_term(depth + (self.peek_token().kind != "(")),))
        if self.accept_token("("):
            rule = self.parse_disjunction(depth + 1)
            self.expect_token(")", '"and", "or" or a closing parenthesis')
            return rule
        self.condition_count += 1
        if self.condition_count > MAX_CONDITIONS:
            self.raise_syntax_error(
                f"the limit is {MAX_CONDITIONS} conditions; list labels with in (...)"
            )
        if self.accept_token("everyone"):
            return self.build_rule((), ())
        condition = self.parse_condition()
        if (self.peek_token().kind, self.peek_token(1).kind) == ("or", "missing"):
            self.position += 2
            if isinstance(condition, Missing):
                if condition.negated:
                    condition = Range(condition.column, missing=True)
            else:
                condition = replace(condition, missing=True)
        return self.build_rule((condition,), ())

    def parse_condition(self) -> Condition:
        first = self.peek_token()
        if (
            first.kind == "word"
            and _parse_quantity(first.text)
            and self.peek_token(1).kind in _MIRRORED_OPERATORS
        ):
            return self.parse_chained_range()
        name = self.parse_name()
        if operator := self.accept_token(*_MIRRORED_OPERATORS):
            return self.add_bound(Range(name), operator.kind, self.consume_token())
        if self.accept_token("between"):
            interval = self.add_bound(Range(name), ">=", self.consume_token())
            self.expect_token("and", '"and"')
            return self.add_bound(interval, "<=", self.consume_token())
        if equality := self.accept_token("=", "!=", "is"):
            negated = equality.kind == "!=" or (
                equality.kind == "is" and bool(self.accept_token("not"))
            )
            if self.accept_token("missing"):
                return Missing(name, negated)
            if equality.kind == "is":
                self.raise_syntax_error('expected "missing"; compare with a value by = or !=')
            return _build_among(name, [self.parse_value()], negated)
        negated = bool(self.accept_token("not"))
        self.expect_token(
            "in",
            'a comparison: >, >=, <, <=, =, !=, "in", "between" or "is missing" '
            "(put a name that has spaces in `backticks`)",
        )
        return _build_among(name, self.parse_value_list(), negated)

    def parse_chained_range(self) -> Range:
        """Parse `30 < age` or `30 < age <= 65`."""
        bound, operator = self.consume_token(), self.consume_token()
        interval = self.add_bound(
            Range(self.parse_name()), _MIRRORED_OPERATORS[operator.kind], bound
        )
        if second_operator := self.accept_token(*_MIRRORED_OPERATORS):
            if second_operator.kind[0] != operator.kind[0]:
                self.raise_syntax_error(
                    "both operators must have the same direction, as in 30 < age <= 65",
                    second_operator,
                )
            interval = self.add_bound(interval, second_operator.kind, self.consume_token())
        return interval

    def add_bound(self, interval: Range, operator: str, token: Token) -> Range:
        quantity = _parse_quantity(token.text) if token.kind in ("word", "quoted") else None
        if quantity is None:
            self.raise_syntax_error(
                "expected a number such as 1500.5, or a date such as 2024-03-31", token
            )
        value, date = quantity
        if date != interval.date and (interval.above, interval.up_to) != (None, None):
            self.raise_syntax_error("one bound is a date and the other is a number", token)
        if operator[0] == ">":
            return replace(interval, above=value, low_inclusive=operator == ">=", date=date)
        return replace(interval, up_to=value, high_inclusive=operator == "<=", date=date)

    def parse_name(self) -> str:
        token = self.accept_token("word", "quoted")
        if token is None:
            self.raise_syntax_error(
                "expected a column, as in age > 65 (an unusual name goes in `backticks`)"
            )
        return token.text

    def parse_value(self) -> Token:
        token = self.accept_token("word", "quoted")
        if token is None:
            self.raise_syntax_error(
                'expected a number, a date or a label (an unusual label goes in "quotes")'
            )
        return token

    def parse_value_list(self) -> list[Token]:
        self.expect_token("(", 'a list in parentheses, such as ("north", "west")')
        values = []
        while not self.accept_token(")"):
            values.append(self.parse_value())
            if self.peek_token().kind != ")":
                self.expect_token(
                    ",", "a comma or a closing parenthesis (quote a label that has spaces)"
                )
        return values

    def peek_token(self, lookahead: int = 0) -> Token:
        index = self.position + lookahead
        return self.tokens[index] if index < len(self.tokens) else Token("end", "", len(self.text))

    def consume_token(self) -> Token:
        token = self.peek_token()
        self.position += 1
        return token

    def accept_token(self, *kinds: str) -> Token | None:
        return self.consume_token() if self.peek_token().kind in kinds else None

    def expect_token(self, kind: str, expected: str) -> None:
        if not self.accept_token(kind):
            self.raise_syntax_error(f"expected {expected}")

    def raise_syntax_error(self, reason: str, token: Token | None = None) -> NoReturn:
        offset = (token or self.peek_token()).offset
        start, stop = max(offset - _ERROR_CONTEXT_LENGTH, 0), offset + _ERROR_CONTEXT_LENGTH
        before = "..." * (start > 0) + escape_rule_text(self.text[start:offset])
        after = escape_rule_text(self.text[offset:stop]) + "..." * (stop < len(self.text))
        raise InputError(
            f"Cannot read the rule at character {offset + 1}: {reason}.\n"
            f"  {before}{after}\n  {' ' * len(before)}^"
        )


def _parse_quantity(text: str) -> tuple[float, bool] | None:
    """Parse a number or date into (value, is_date), or return None."""
    for date, parse_text in ((False, parse_number), (True, parse_date)):
        if (value := parse_text(text)) is not None:
            return value, date
    return None


def _build_among(name: str, tokens: list[Token], negated: bool) -> Among:
    # More than 16 digits may not fit a float exactly, so such a token is a label.
    unquoted = [
        t.text for t in tokens if t.kind == "word" and not (t.text.isdigit() and t.text[16:])
    ]
    quantities = [quantity for quantity in map(_parse_quantity, unquoted) if quantity]
    kinds = {date for _, date in quantities}
    if len(quantities) < len(tokens) or len(kinds) != 1:
        return Among(name, tuple(token.text for token in tokens), negated)
    return Among(name, negated=negated, numbers=tuple(q[0] for q in quantities), date=kinds.pop())
