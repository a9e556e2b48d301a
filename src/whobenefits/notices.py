"""The error for bad input, and the codes by which numerical code reports a condition."""

from enum import Enum, auto


class InputError(ValueError):
    """The table or the options cannot give a valid answer. The message gives the next step."""


class NoticeCode(Enum):
    EMPTY_GROUP = auto()
    NO_OVERLAP = auto()
    TOO_FEW_ROWS = auto()
    TOO_FEW_CLUSTERS = auto()
    TOO_FEW_EVENTS = auto()
    TOO_FEW_NON_EVENTS = auto()
    TOO_FEW_NONZERO = auto()
    HORIZON_BEYOND_FOLLOW_UP = auto()
    ADJUSTMENT_BEYOND_CHANCE = auto()


class Notice:
    """A condition and its parameters. `whobenefits.messages` has the wording."""

    def __init__(self, code: NoticeCode, **parameters: object) -> None:
        self.code, self.parameters = code, parameters
