"""SQL for conditions on labels."""

import numpy as np

from whobenefits.io.cells import quote_for_message
from whobenefits.io.columns import get_key_function, normalize_label
from whobenefits.io.limits import MISSING_MARKERS
from whobenefits.io.notation import format_number, is_code
from whobenefits.io.schema import ColumnSchema
from whobenefits.notices import InputError
from whobenefits.rules.conditions import BOOLEAN_CODES, Among, parse_labels
from whobenefits.rules.literals import parse_number
from whobenefits.rules.sql_cells import WHITESPACE, Cell
from whobenefits.rules.sql_comparisons import NUMERIC_STORAGES, Operand
from whobenefits.rules.sql_dialects import join_and, join_or, join_tests, write_in

_BOOLEAN_SYNONYMS = {"yes": "true", "no": "false"}


def get_spellings(column: ColumnSchema) -> dict[str, tuple[str, ...]]:
    """Map each label to its spellings in the source, including the label itself."""
    spellings = dict(zip(column.labels, column.spellings, strict=False))
    return {label: (label, *spellings.get(label, ())) for label in column.labels if label}


def are_labels_values(column: ColumnSchema, date: bool = False) -> bool:
    """Whether every label is the number or date that the source stores.

    True for codes 1, 2, 3. False for true and false, "3+", and value labels over other codes.
    """
    return all(
        normalize_label(label) not in BOOLEAN_CODES and np.ptp(parse_labels(spellings, date)) == 0
        for label, spellings in get_spellings(column).items()
    )


def write_label_test(condition: Among, cell: Cell) -> str:
    column = cell.column
    if column.storage in NUMERIC_STORAGES and are_labels_values(column):
        operand = Operand(cell, date=False)
        codes = [code for code in map(_read_code, condition.labels) if code is not None]
        test = operand.write_in(codes, condition.negated)
        return operand.guard_missing(test, condition.missing, includes_nan=condition.negated)
    if column.storage == "boolean":
        booleans = sorted(BOOLEAN_CODES.keys() & map(normalize_label, condition.labels))
        test = write_in(cell.name, map(str.upper, booleans), condition.negated)
    else:
        test = _write_text_test(condition, cell)
    if condition.missing:
        return join_or([test, f"{cell.name} IS NULL"])
    return f"{cell.name} IS NOT NULL" if test == "TRUE" else test


def _read_code(label: str) -> float | None:
    """The number that the reader formats as `label`. An int keeps digits that a float loses."""
    label = label.strip()
    if (number := parse_number(label)) is None:
        return None
    code = int(label) if label.removeprefix("-").isdigit() else number
    return code if format_number(code) == label else None


def _write_text_test(condition: Among, cell: Cell) -> str:
    column, negated, quote = cell.column, condition.negated, cell.dialect.quote_text
    spellings = get_spellings(column)
    get_key = get_key_function(spellings)
    keys = set(map(get_key, condition.labels))
    listed, others = set(condition.labels), set[str]()
    for label, forms in spellings.items():
        (listed if get_key(label) in keys else others).update(forms)
    if shared := set(map(get_key, listed)) & set(map(get_key, others)):
        raise InputError(
            f"In column {quote_for_message(column.name)}, {quote_for_message(min(shared))} is "
            "both a label and the code of another label. Store the labels, and use "
            "Rule.parse(str(rule)).to_sql(...)."
        )
    markers = {*MISSING_MARKERS, *column.markers}
    listed = {spelling for spelling in listed if normalize_label(spelling) not in markers}
    listed |= _list_typed_forms(listed, others | markers, cell)
    if condition.missing == negated:
        others, markers = others | markers, set()
    markers |= _list_typed_forms(markers, others, cell, include_booleans=False)

    # Spellings are recorded for labels, but not for missing values.
    needs_all_whitespace = column.storage == "unknown" or (markers and column.has_missing)
    padding = {
        x for form in listed for x in (form[: -len(form.lstrip())] + form[len(form.rstrip()) :])
    }
    trimmed = cell.write_trimmed(
        "".join(x for x in WHITESPACE if needs_all_whitespace or x in padding)
    )
    if get_key is not normalize_label:
        exact = sorted({form for x in listed for form in (get_key(x), x.strip(WHITESPACE))})
        is_marker = write_in(f"LOWER({trimmed})", cell.write_keys(markers), negated)
        return join_tests([write_in(trimmed, map(quote, exact), negated), is_marker], negated)
    test = write_in(f"LOWER({trimmed})", cell.write_keys(listed | markers), negated)
    # Databases differ on the lower case of a few letters, and may merge labels that are distinct.
    folded = set(map(_fold_case, listed))
    case_collisions = sorted(x for x in others if _fold_case(x) in folded)
    is_distinct = write_in(cell.text, map(quote, case_collisions), not negated)
    return (join_or if negated else join_and)([test, is_distinct])


def _list_typed_forms(
    listed: set[str], others: set[str], cell: Cell, include_booleans: bool = True
) -> set[str]:
    """The text of `listed` after a database has typed it: true as 1, 00501 as 501, 1 as 1.0."""
    labels = set(get_spellings(cell.column))
    label_keys, keys = set(map(normalize_label, labels)), set(map(normalize_label, listed))
    forms = set()
    if include_booleans and label_keys <= BOOLEAN_CODES.keys():
        forms |= {BOOLEAN_CODES[key] for key in keys & BOOLEAN_CODES.keys()}
    if (
        include_booleans and labels and label_keys <= _BOOLEAN_SYNONYMS.keys()
    ):  # DuckDB loads these as Booleans
        forms |= {_BOOLEAN_SYNONYMS[key] for key in keys & _BOOLEAN_SYNONYMS.keys()}
    unpadded = {x.lstrip("0") or "0" for x in listed & labels if is_code(x)}
    forms |= unpadded - {x.lstrip("0") or "0" for x in others}
    forms |= {f"{x}.0" for x in listed | forms if x.removeprefix("-").isdigit()}
    for number in filter(None, map(parse_number, listed | forms)):
        # A double that is far from 1 is printed with an exponent.
        if cell.dialect.name == "spark" and not 1e-3 <= abs(number) < 1e7:
            scientific = np.format_float_scientific(number, trim="0", exp_digits=1)
            if number not in map(parse_number, others):
                forms.add(scientific.replace("+", ""))
    return forms - others


def _fold_case(spelling: str) -> str:
    return spelling.strip().replace("İ", "i").casefold()
