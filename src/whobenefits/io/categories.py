"""Conversion of text to a categorical column: merging variants of a label, and missing values."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import groupby

import numpy as np

from whobenefits.io import notation
from whobenefits.io.cells import EncodedText, quote_for_message
from whobenefits.io.column_context import ColumnContext
from whobenefits.io.columns import (
    MISSING_CODE,
    Column,
    get_key_function,
    normalize_exact_label,
    normalize_label,
)
from whobenefits.io.limits import MAX_CELL_CHARACTERS, MAX_LEVELS, MISSING_MARKERS
from whobenefits.io.schema import ColumnSchema

_ALLELE_PAIRS = re.compile(r"(([a-z])/?\2[ ,;]?)+")


def read_categories(texts: EncodedText, counts: np.ndarray, context: ColumnContext) -> Column:
    markers = {*MISSING_MARKERS, *context.markers}
    names = _derive_labels(texts, markers, context)
    get_key = _choose_key_function(names, context)
    keys = list(map(get_key, names))
    order = sorted(filter(keys.__getitem__, range(len(keys))), key=keys.__getitem__)
    if not (context.schema or texts.stored_codes) and len({*keys, ""}) == len(order) + 1:
        return _build_unmerged_column(texts, names, order, context)
    raw_value_lists = [texts.values, texts.stored_codes] if texts.stored_codes else [texts.values]

    labels = list(context.schema.labels) if context.schema else []
    spellings = list(context.schema.spellings) if context.schema else []
    spellings += [()] * (len(labels) - len(spellings))
    codes_by_key = {get_key(label): code for code, label in enumerate(labels)}
    codes = [MISSING_CODE] * len(names)
    for key, group in groupby(order, keys.__getitem__):
        indices = list(group)
        code = codes_by_key.get(key, len(labels))
        if code == len(labels):
            labels.append(_find_most_frequent_name(indices, names, counts))
            spellings.append(())
        variants = set(spellings[code])
        for index in indices:
            codes[index] = code
            for raw_values in raw_value_lists:
                variants.add(raw_values[index])
        spellings[code] = tuple(sorted(variants))
    values = texts.expand_to_rows(np.array(codes, np.int32), MISSING_CODE)
    problem = _describe_exceeded_limit(texts, len(labels), context)
    return Column(context.name, "category", values, tuple(labels), problem, tuple(spellings))


def _build_unmerged_column(
    texts: EncodedText, names: list[str], order: list[int], context: ColumnContext
) -> Column:
    """The fast path for a column in which each label has one spelling, such as an identifier."""
    codes = np.full(len(names), MISSING_CODE, np.int32)
    codes[order] = np.arange(len(order))
    labels = tuple(map(names.__getitem__, order))
    spellings = tuple(zip(map(texts.values.__getitem__, order)))
    problem = _describe_exceeded_limit(texts, len(labels), context)
    values = texts.expand_to_rows(codes, MISSING_CODE)
    return Column(context.name, "category", values, labels, problem, spellings)


def _find_most_frequent_name(indices: list[int], names: list[str], counts: np.ndarray) -> str:
    if len(indices) == 1:
        return names[indices[0]]
    name_counts: Counter[str] = Counter()
    for index in indices:
        name_counts[names[index]] += counts[index]
    return max(sorted(name_counts), key=name_counts.__getitem__)


def _derive_labels(texts: EncodedText, markers: set[str], context: ColumnContext) -> list[str]:
    """The label of each distinct value, or "" if it is missing."""
    names = [value.strip() for value in texts.values]
    names = ["" if name.lower() in markers else name for name in names]
    if texts.stored_codes:
        pairs = zip(names, texts.stored_codes, strict=True)
        names = ["" if code in context.markers else name for name, code in pairs]
    decimal = context.decimal or "."
    if all(name.lower() in ("", "true", "false") for name in names):
        names = [name.lower() for name in names]
    if context.schema:
        names = _match_known_labels(names, context.schema, decimal)
    is_numeric = (
        not math.isnan(notation.parse_number(name, decimal)) and not notation.is_code(name)
        for name in names
        if name
    )
    if context.schema or not all(is_numeric):
        return names
    canonical_names = [
        n and notation.format_number(notation.parse_number(n, decimal)) for n in names
    ]
    fractions = {(t, name) for t, name in zip(canonical_names, names, strict=True) if "." in t}
    if len(fractions) > len(dict(fractions)):  # versions 1.1 and 1.10
        return names
    return ["" if name in markers else name for name in canonical_names]


def _match_known_labels(names: list[str], schema: ColumnSchema, decimal: str) -> list[str]:
    """Match `names` to known labels by stored code or by value: 501 and "501.0" match "00501"."""
    keys = {"", *map(normalize_label, schema.labels)}
    if all(normalize_label(name) in keys for name in names):
        return names
    labels_by_value: dict[float, set[str]] = defaultdict(set)
    for code, label in enumerate(schema.labels):
        for spelling in (label, *(schema.spellings[code] if schema.spellings else ())):
            value = notation.parse_number(spelling.strip(), ".")
            if abs(value) < notation.MAX_SAFE_INTEGER:
                labels_by_value[value].add(label)
    if keys <= {"", "false", "true"}:
        labels_by_value.update({0.0: {"false"}, 1.0: {"true"}})

    def match_label(name: str) -> str:
        if normalize_label(name) in keys or notation.is_code(name):
            return name
        matches = labels_by_value.get(notation.parse_number(name, decimal), set())
        return next(iter(matches)) if len(matches) == 1 else name

    return list(map(match_label, names)) if labels_by_value else names


def _describe_exceeded_limit(
    texts: EncodedText, level_count: int, context: ColumnContext
) -> str | None:
    lengths = np.fromiter(map(len, texts.values), np.int64, len(texts.values))
    if (lengths > MAX_CELL_CHARACTERS).any():
        location = context.format_first_row(
            texts.expand_to_rows(lengths > MAX_CELL_CHARACTERS, False)
        )
        return (
            f"Column {quote_for_message(context.name)} has a cell in {location} that is longer "
            f"than the limit of {MAX_CELL_CHARACTERS:,} characters. Shorten it, or exclude the "
            "column."
        )
    if level_count > MAX_LEVELS and not context.schema:
        return (
            f"Column {quote_for_message(context.name)} has {level_count:,} different labels and "
            f"the limit is {MAX_LEVELS:,}. Exclude it, or group its labels."
        )
    return None


def _choose_key_function(names: list[str], context: ColumnContext) -> Callable[[str], str]:
    """A case-sensitive key if case is significant; otherwise "Yes" and "yes" are one label."""
    schema = context.schema
    if context.name in context.options.case_sensitive:
        return normalize_exact_label
    if schema and schema.spellings:  # reuse the choice made for the analysed table
        return get_key_function(schema.labels)
    distinct = set(filter(None, names))
    if len(set(map(str.lower, distinct))) == len(distinct):
        return normalize_label
    spellings: dict[str, set[str]] = defaultdict(set)
    for name in distinct:
        spellings[name.lower()].add(name)
    for key, variants in spellings.items():
        standard_variants = {key, key.upper(), key.title(), key.capitalize()}
        is_genotype = _ALLELE_PAIRS.fullmatch(key) and len(variants - {key, key.upper()}) > 0
        if len(variants) > 1 and (is_genotype or len(variants - standard_variants) > 1):
            return normalize_exact_label
    return normalize_label
