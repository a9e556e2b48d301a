"""The wording of each notice code."""

from whobenefits.notices import Notice, NoticeCode

_TEMPLATES = {
    NoticeCode.EMPTY_GROUP: "there are no such rows",
    NoticeCode.NO_OVERLAP: "{share:.0%} of {population} have no comparable rows {alternative}",
    NoticeCode.TOO_FEW_ROWS: 'too few rows had "{arm}" ({count:.1f} after weighting)',
    NoticeCode.TOO_FEW_CLUSTERS: (
        'too few clusters of "{cluster}" had "{arm}" ({count:.1f} after weighting)'
    ),
    NoticeCode.TOO_FEW_EVENTS: "too few events ({count:.0f}; at least {minimum} are needed)",
    NoticeCode.TOO_FEW_NON_EVENTS: "the outcome is the same in all but {count:.0f} rows",
    NoticeCode.TOO_FEW_NONZERO: (
        "only {count:.0f} outcomes are not zero; at least {minimum} are needed"
    ),
    NoticeCode.HORIZON_BEYOND_FOLLOW_UP: (
        'A horizon of {horizon:g} is beyond the follow-up in "{outcome}": only {count:,} rows of '
        '"{arm}" reach it. Use horizon={max_horizon:g} or less.'
    ),
    NoticeCode.ADJUSTMENT_BEYOND_CHANCE: (
        "Adjusting for {column} moves the estimate by {shift:+.3g}, which is {z:.1f} times the "
        "sampling error of such a move in a randomised study, so it may have been measured after "
        "treatment. Leave it out with exclude=[{column}] (--exclude). If it really was known "
        "before treatment, name it in keep= (--keep)."
    ),
}
_POPULATIONS = {
    None: "these rows",
    "ate": "all rows",
    "att": "the treated rows",
    "atc": "the control rows",
}


def format_notice(notice: Notice) -> str:
    parameters = notice.parameters
    if notice.code is NoticeCode.NO_OVERLAP:
        parameters = parameters | {
            "population": _POPULATIONS[parameters.get("estimand")],  # type: ignore[index]
            "alternative": "in the other arm" if parameters["has_arms"] else "with another dose",
        }
    return _TEMPLATES[notice.code].format(**parameters)


def format_reason(*notices: Notice | None) -> str | None:
    """The wording of the first of `notices` that is not None."""
    return next(map(format_notice, filter(None, notices)), None)
