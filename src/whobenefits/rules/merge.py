"""Merging the conditions on one column into the fewest equivalent conditions."""

from collections.abc import Callable, Hashable

import numpy as np
from msgspec.structs import replace

from whobenefits.rules.conditions import Among, Condition, Missing, Range


def merge_conditions(conditions: list[Condition], get_key: Callable[[str], str]) -> list[Condition]:
    """Merge `conditions`, which must all name one column. Their order does not matter.

    `get_key` maps a label to the key by which labels are compared.
    """
    name = conditions[0].column
    missing = all(not c.negated if isinstance(c, Missing) else c.missing for c in conditions)
    no_present_values: list[Condition] = [Missing(name) if missing else Among(name)]
    if Missing(name) in conditions:
        return no_present_values

    ranges = [c for c in conditions if isinstance(c, Range)]
    sets = [c for c in conditions if isinstance(c, Among)]
    parts = _merge_labels([c for c in sets if not c.numbers], get_key)
    for date in (False, True):
        parts += _merge_numeric_conditions(
            Range(name, date=date),
            [c for c in ranges if c.date == date],
            [c for c in sets if c.numbers and c.date == date],
        )
    if Among(name) in parts:
        return no_present_values
    if not parts:
        return [] if missing else [Missing(name, negated=True)]
    return [replace(part, missing=missing) for part in parts]


def _merge_labels(sets: list[Among], get_key: Callable[[str], str]) -> list[Range | Among]:
    keys, negated = _intersect_sets([(set(map(get_key, c.labels)), c.negated) for c in sets])
    if negated and not keys:
        return []
    labels = sorted((label for c in sets for label in c.labels), reverse=True)
    spelling = {get_key(label): label for label in labels}
    return [Among(sets[0].column, tuple(spelling[key] for key in sorted(keys)), negated)]


def _merge_numeric_conditions(
    unbounded: Range, ranges: list[Range], sets: list[Among]
) -> list[Range | Among]:
    interval = unbounded
    if lower_bounds := [(c.above, not c.low_inclusive) for c in ranges if c.above is not None]:
        above, strict = max(lower_bounds)
        interval = replace(interval, above=above, low_inclusive=not strict)
    if upper_bounds := [(c.up_to, c.high_inclusive) for c in ranges if c.up_to is not None]:
        up_to, inclusive = min(upper_bounds)
        interval = replace(interval, up_to=up_to, high_inclusive=inclusive)

    value_sets = [(set(c.numbers), c.negated) for c in sets]
    if (
        interval.above is not None
        and interval.up_to is not None
        and interval.above >= interval.up_to
    ):
        value_sets.append(({interval.above}, False))  # the range contains at most this value
    values, negated = _intersect_sets(value_sets)
    numbers = np.array(sorted(values), dtype=float)
    among = Among(
        unbounded.column,
        negated=negated,
        numbers=tuple(numbers[interval.contains_values(numbers)]),
        date=unbounded.date,
    )
    if not negated:
        return [among]
    parts: list[Range | Among] = [] if interval == unbounded else [interval]
    return [*parts, among] if among.numbers else parts


def _intersect_sets[Item: Hashable](sets: list[tuple[set[Item], bool]]) -> tuple[set[Item], bool]:
    """Intersect sets given as (items, negated), where a negated set is the items' complement."""
    included = [items for items, negated in sets if not negated]
    excluded = set[Item]().union(*(items for items, negated in sets if negated))
    return (set.intersection(*included) - excluded, False) if included else (excluded, True)
