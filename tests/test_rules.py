"""Rule text and masks: formatting, parsing, merging and simplification."""

import json
from datetime import datetime

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from whobenefits.io.read import read_table
from whobenefits.notices import InputError
from whobenefits.options.read import ReadOptions
from whobenefits.rules.conditions import Among, Missing, Range
from whobenefits.rules.literals import parse_date, to_days
from whobenefits.rules.parse import MAX_CHARACTERS, MAX_CONDITIONS
from whobenefits.rules.rule import Rule, UnmatchedRowCounts, conjoin_conditions
from whobenefits.rules.simplification import (
    attach_schemas,
    simplify_rule,
)
from whobenefits.rules.thresholds import choose_round_threshold, choose_round_thresholds

PEOPLE = {
    "age": [20, 30, 65, 66, None, 80],
    "region": ["north", "North ", "west", "south", "east", "NA"],
    "womens": [0, 1, 1, 0, 1, 1],
    "kids": [0, 1, 2, 3, 0, 4],
    "member": [True, False, True, None, False, True],
    "joined": ["2020-01-01", "2020-06-30", "2021-01-01 08:00", "2022-03-04", "", "2019-05-05"],
}


def select_row_indices(text, table=PEOPLE):
    return np.flatnonzero(Rule.parse(text).mask(table)).tolist()


@pytest.mark.parametrize(
    ("text", "expected_text", "expected_indices"),
    [
        ("Everyone", "everyone", [0, 1, 2, 3, 4, 5]),
        ("age>65", "age > 65", [3, 5]),
        ("65 <= age", "age >= 65", [2, 3, 5]),
        ("age < 30 OR MISSING", "(age < 30 or missing)", [0, 4]),
        ("not age > 65", "not (age > 65)", [0, 1, 2, 4]),
        ("not (age > 65 or missing)", "not (age > 65 or missing)", [0, 1, 2]),
        ("age BETWEEN 30 AND 65", "30 <= age <= 65", [1, 2]),
        ("66 > age >= 30", "30 <= age < 66", [1, 2]),
        ("age <> 30", "age != 30", [0, 2, 3, 5]),
        ("age IS NULL", "age is missing", [4]),
        ("kids in [1, 2.0]", "kids in (1, 2)", [1, 2]),
        ("region == NORTH", 'region = "NORTH"', [0, 1]),
        ("\"region\" not in ('north', west)", 'region not in ("north", "west")', [3, 4]),
        ("member = True & womens = 1", 'member = "True" and womens = 1', [2, 5]),
        ("member = 0", "member = 0", [1, 4]),
        ("joined > '2021-01-01'", "joined > 2021-01-01", [2, 3]),
        ("joined = 2021-01-01T08:00", "joined = 2021-01-01 08:00:00", [2]),
        ("kids > 3 or age < 66 and kids = 0", "(kids > 3 or age < 66 and kids = 0)", [0, 5]),
    ],
)
def test_parse_gives_canonical_text_and_expected_mask(text, expected_text, expected_indices):
    assert str(Rule.parse(text)) == expected_text
    assert (
        select_row_indices(text) == select_row_indices(text, read_table(PEOPLE)) == expected_indices
    )


def test_codes_parse_as_labels_and_numeric_categories_stay_ordered():
    assert select_row_indices("zip = 00501", {"zip": ["00501", "501", "10001"]}) == [0]
    assert select_row_indices(
        "id = 12345678901234567891", {"id": [f"1234567890123456789{i}" for i in "012"]}
    ) == [1]
    table = read_table(PEOPLE, ReadOptions(categorical=("kids",)))
    assert (
        select_row_indices("kids >= 3", table)
        == select_row_indices("kids in (3, 4)", table)
        == [3, 5]
    )


def test_mask_is_equal_for_every_table_type(tmp_path):
    frame = pd.DataFrame(PEOPLE)
    frame.to_csv(tmp_path / "people.csv", index=False)
    for source in (frame[frame.columns[::-1]], pl.DataFrame(PEOPLE), tmp_path / "people.csv"):
        assert select_row_indices(
            "region != west and (age > 25 or missing) and member = false", source
        ) == [1, 4]


def test_mask_and_gaps_read_new_rows_with_the_recorded_schema():
    old = read_table({"day": ["31/01/2020", "01/02/2020"], "site": ["a", "b"]})
    rule = attach_schemas(Rule.parse("day < 2020-03-01 and site != a"), old)
    new = {"day": ["05/02/2020", "02/05/2020", "05/02/2020"], "site": ["c", "B", None]}
    assert rule.mask(new).tolist() == [True, False, False]
    assert rule.gaps(new) == UnmatchedRowCounts(missing=1, unseen=1)


def test_unknown_labels_lists_labels_absent_from_the_table():
    rule = Rule.parse("region in (nroth, WEST) and not (region = 1) and member = 1")
    assert rule.unknown_labels(read_table(PEOPLE)) == [("region", "nroth"), ("region", "1")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("agee > 1", 'Did you mean "age"'),
        ("region > 1", "region"),
        ("joined > 5", "joined"),
        ("age > 2020-01-01", "age"),
    ],
)
def test_mask_rejects_unknown_columns_and_type_mismatches(text, message):
    for table in (PEOPLE, read_table(PEOPLE)):
        with pytest.raises(InputError, match=message):
            select_row_indices(text, table)


@pytest.mark.parametrize(
    ("text", "position", "reason"),
    [
        ("", 1, "expected a column"),
        ("body mass > 30", 6, "backticks"),
        ("age > old", 7, "expected a number"),
        ("age > 1e999", 7, "expected a number"),
        ("day > 2021-02-30", 7, "a date"),
        ("city = new york", 12, "quote"),
        ("city = 'york", 8, "never closed"),
        ("(age > 1", 9, "closing parenthesis"),
        ("1 < age > 3", 9, "same direction"),
        ("day between 1 and 2020-01-01", 19, "one bound is a date"),
        ("__import__('os').getcwd()", 11, "a comparison"),
    ],
)
def test_syntax_error_reports_its_position(text, position, reason):
    with pytest.raises(InputError, match=f"character {position}: .*{reason}") as error:
        Rule.parse(text)
    assert str(error.value).endswith("\n  " + " " * (position - 1) + "^")


def test_parse_enforces_size_limits():
    too_many_conditions = " and ".join(["x > 1"] * (MAX_CONDITIONS + 1))
    for text in (
        "x" * (MAX_CHARACTERS + 1),
        too_many_conditions,
        "(" * 9999,
        "not " * 9999,
        '"\\' * 50_000,
    ):
        with pytest.raises(InputError) as error:
            Rule.parse(text)
        assert len(str(error.value)) < 300
    long_rule = Rule((Among("shop", tuple(f"{code:080}" for code in range(10_000))),))
    assert Rule.parse(str(long_rule)) == long_rule


def build_rule_strategy(conditions):
    groups = st.lists(conditions, max_size=3).map(tuple)
    return st.recursive(
        st.builds(Rule, groups),
        lambda rules: st.builds(Rule, groups, st.lists(rules, max_size=3).map(tuple)),
        max_leaves=4,
    )


def build_numeric_condition_strategy(names, values, date):
    flag, bound = st.booleans(), st.none() | values
    ranges = st.builds(Range, names, bound, bound, flag, st.just(date), flag, flag)
    value_lists = st.lists(values, max_size=3).map(tuple)
    return ranges.filter(lambda c: (c.above, c.up_to) != (None, None)) | st.builds(
        Among, names, st.just(()), flag, flag, value_lists, st.just(date)
    )


def build_label_condition_strategy(names, labels):
    value_lists = st.lists(labels, max_size=3).map(tuple)
    return st.builds(Among, names, value_lists, st.booleans(), st.booleans())


TEXT = (
    st.text(max_size=6)
    | st.text("\"'`\\u0041 \n.", max_size=8)
    | st.sampled_from(["and", "Missing", "NULL", "1", "2020-01-01", "年齢", "a.b", "ın", "\x1b[2J"])
)
ANY_RULE = build_rule_strategy(
    build_numeric_condition_strategy(TEXT, st.floats(allow_nan=False, allow_infinity=False), False)
    | build_numeric_condition_strategy(
        TEXT, st.datetimes(max_value=datetime(9999, 1, 1)).map(to_days), True
    )
    | build_label_condition_strategy(TEXT, TEXT)
    | st.builds(Missing, TEXT, st.booleans())
)


@settings(max_examples=200)
@given(ANY_RULE)
def test_rule_round_trips_through_text_and_json(rule):
    assert Rule.parse(str(rule)) == rule
    assert not any(character < " " for character in str(rule))
    reloaded = msgspec.json.decode(msgspec.json.encode(rule), type=Rule)
    assert {reloaded} == {rule}
    assert json.loads(json.dumps(rule.to_dict(), allow_nan=False))["columns"] == rule.columns


TOKENS = (
    "age region joined ( ) , < >= = != and or not in is between missing everyone 1 2020-01-01 ' `"
)


@settings(max_examples=400)
@given(st.text() | st.lists(st.sampled_from(TOKENS.split()), max_size=9).map(" ".join))
def test_parse_returns_a_rule_or_raises_input_error(text):
    try:
        rule = Rule.parse(text)
    except InputError as error:
        assert "character" in str(error)
    else:
        assert Rule.parse(str(rule)) == rule


TABLE = read_table(PEOPLE)
PEOPLE_CONDITIONS = (
    build_numeric_condition_strategy(
        st.sampled_from(["kids", "womens"]), st.integers(-1, 8).map(lambda x: x / 2), False
    )
    | build_numeric_condition_strategy(
        st.just("age"), st.sampled_from([20, 30, 64.5, 65, 66]), False
    )
    | build_label_condition_strategy(
        st.just("region"), st.sampled_from(["north", "NORTH", "west", "up"])
    )
    | st.builds(Missing, st.sampled_from(["age", "region", "kids"]), st.booleans())
)


@settings(max_examples=200)
@given(st.lists(PEOPLE_CONDITIONS, max_size=5))
def test_conjoin_conditions_preserves_the_mask_in_any_order(conditions):
    rule = conjoin_conditions(conditions)
    assert rule == conjoin_conditions(conditions[::-1]) == conjoin_conditions(rule.conditions)
    assert rule.mask(TABLE).tolist() == Rule(tuple(conditions)).mask(TABLE).tolist()


@settings(max_examples=200)
@given(build_rule_strategy(PEOPLE_CONDITIONS))
def test_simplify_rule_preserves_the_mask(rule):
    assert simplify_rule(rule, TABLE).mask(TABLE).tolist() == rule.mask(TABLE).tolist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("womens > 0.5", "womens = 1"),
        ("kids <= 0.5 or missing", "kids = 0"),
        ("kids > 1 and kids <= 2", "kids = 2"),
        ("age > 25 and age > 64.5 and age < 200", "age > 64"),
        ("region in (EAST, north, south)", 'region != "west"'),
        ("member != false", 'member = "true"'),
        ("age > 70 and womens = 1 and not (kids = 9)", "age > 70"),
        ("age > 0", "age is not missing"),
        ("kids >= 0", "everyone"),
    ],
)
def test_simplify_rule_gives_the_expected_text(text, expected):
    assert str(simplify_rule(Rule.parse(text), TABLE)) == expected


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [(65, 66, 65), (0.31, 0.39, 0.35), (0.29, 0.31, 0.3), (-3, 40, 0), (1234, 1890, 1500)],
)
def test_numeric_threshold_is_the_roundest_in_the_interval(low, high, expected):
    assert choose_round_threshold(low, high) == expected


def test_thresholds_separate_adjacent_values_with_minimal_digits():
    values = np.sort(np.random.default_rng(0).normal(0, 50, 2000))
    low, high = values[:-1], values[1:]
    thresholds = choose_round_thresholds(low, high)
    assert ((low <= thresholds) & (thresholds < high)).all()
    for digits in range(8):
        contains_multiple = np.floor(high * 10**digits) > np.floor(low * 10**digits)
        assert all(
            round(threshold, digits) == threshold
            for threshold in thresholds[contains_multiple].tolist()
        )
    for low in (5e-324, 1e308, -1 / 3):
        assert choose_round_threshold(low, np.nextafter(low, np.inf)) == low


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        ("2019-12-20", "2020-03-05", "2020-01-01"),
        ("2020-03-04", "2020-03-05", "2020-03-04"),
        ("2020-03-04 23:10", "2020-03-05 07:00", "2020-03-05"),
        ("2020-03-04 09:10", "2020-03-04 10:20", "2020-03-04 10:00"),
    ],
)
def test_date_threshold_is_the_coarsest_calendar_boundary(low, high, expected):
    assert choose_round_threshold(parse_date(low), parse_date(high), date=True) == parse_date(
        expected
    )
