"""Mask, reloaded record, parsed text and executed SQL select the same rows of a raw table."""

import math
import os
import shutil
import sqlite3
from dataclasses import replace
from datetime import UTC, date, datetime
from importlib.util import find_spec

import duckdb
import msgspec
import numpy as np
import pyarrow as pa
import pytest
import sqlglot
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from sqlglot import exp

from whobenefits.io.columns import Column, Table
from whobenefits.io.read import read_table
from whobenefits.notices import InputError
from whobenefits.options.read import ReadOptions
from whobenefits.rules.conditions import Among, Missing, Range
from whobenefits.rules.parse import MAX_CONDITIONS, MAX_NESTING_DEPTH
from whobenefits.rules.rule import Rule
from whobenefits.rules.simplification import attach_schemas
from whobenefits.rules.sql import to_case_sql
from whobenefits.rules.sql_dialects import DIALECTS

SPECIAL_CHARACTER_NAME = 'it\'s "a" `b`; -- \\ 年'
TIMESTAMPS = [
    datetime(2020, 1, 1),
    datetime(2020, 1, 1, 0, 0, 1),
    datetime(1969, 7, 20, 20, 17, 0, 5000),
]
LABELS = [
    *("Yes", "yes ", "YES\t", "\u00a0no", "No", "Été", "ÉTÉ", "éTé", "Север", "北\u3000", "北"),
    *("o'k", 'a"b', "c\\", "50%", "'); --", "${system:user.name}", "İz", "Iz", "1", "1.0", "None"),
    *("NA", " n/a", "\t", "", ".", "\\N"),
]
# Name: the database's type, and the cells to draw from.
COLUMNS = {
    "real": ("DOUBLE PRECISION", [0.1, 0.1 + 0.2, 0.3, -2.5, 1e-7, 1e21, 1 / 3, math.nan]),
    "whole": ("BIGINT", [-1, 0, 1, 65, 2**40]),
    "number text": ("TEXT", ["9", "10", " 2.50 ", "-1e2", "NA", ".", "", "null"]),
    "day": ("DATE", [date(2020, 1, 1), date(2020, 2, 29), date(1950, 5, 5)]),
    "moment": ("TIMESTAMP", TIMESTAMPS),
    "zoned": ("TIMESTAMPTZ", [timestamp.replace(tzinfo=UTC) for timestamp in TIMESTAMPS]),
    "day text": ("TEXT", ["2020-01-01", " 2020-01-02 ", "2020-01-01T01:30:00+02:00", "NA"]),
    "flag": ("BOOLEAN", [True, False]),
    SPECIAL_CHARACTER_NAME: ("TEXT", LABELS),
    "code": ("DOUBLE PRECISION", [1.0, 2.0, 2.5, 10.0, math.nan]),
    "euros": ("TEXT", ["1.200,5", "3,25", "1.000", "-7", "NA"]),
    "pounds": ("TEXT", ["1,200.5", "3.25", "1,000", "-99", "-99.0", "refused 2"]),
    "ledger": ("TEXT", ["(5)", "−3.5", "1,200.50", "(7.25)", "12", "NA"]),
    "british": ("TEXT", ["31/01/2020", "1/2/2020", "05/11/1999", "N/A"]),
}
OPTIONS = ReadOptions(categorical=("code",), missing=("-99", "refused 2"))
ROW_COUNT = 60


def sample_cells(seed, cells):
    options = [*cells, None]
    return [
        options[index % len(options)]
        for index in np.random.default_rng(seed).permutation(ROW_COUNT)
    ]


RAW = {name: sample_cells(seed, cells) for seed, (name, (_, cells)) in enumerate(COLUMNS.items())}
TABLE = read_table(RAW, OPTIONS)
# As in a file of format 1, which did not record how columns were stored.
LEGACY_TABLE = Table(
    {c.name: replace(c, storage="unknown", characters="", has_missing=False) for c in TABLE},
    ROW_COUNT,
)
ARROW_TYPES = {
    "DOUBLE PRECISION": pa.float64(),
    "REAL": pa.float32(),
    "BIGINT": pa.int64(),
    "TEXT": pa.string(),
    "DATE": pa.date32(),
    "TIMESTAMP": pa.timestamp("us"),
    "TIMESTAMPTZ": pa.timestamp("us", "UTC"),
    "BOOLEAN": pa.bool_(),
}


class Database:
    def __init__(self, dialect, connection):
        self.dialect, self.connection = dialect, connection

    def load_table(self, columns, types):
        fields = [f"{exp.to_identifier(name, True).sql()} {types[name]}" for name in columns]
        self.connection.execute("DROP TABLE IF EXISTS people")
        self.connection.execute(f"CREATE TEMP TABLE people (id INT, {', '.join(fields)})")
        placeholders = ", ".join(["%s" if self.dialect == "postgres" else "?"] * (len(fields) + 1))
        for index, row in enumerate(zip(*columns.values(), strict=True)):
            cells = [self.convert_cell(cell) for cell in (index, *row)]
            self.connection.execute(f"INSERT INTO people VALUES ({placeholders})", cells)

    def convert_cell(self, cell):
        return cell.isoformat() if self.dialect == "sqlite" and isinstance(cell, date) else cell

    def run_query(self, query):
        return self.connection.execute(query).fetchall()

    def evaluate_expressions(self, expressions):
        """The values of each expression, from one query."""
        rows = sorted(
            map(tuple, self.run_query(f"SELECT id, {', '.join(expressions)} FROM people"))
        )
        return list(zip(*rows, strict=True))[1:]

    def select_rows(self, *rules):
        """The row indices for which each rule's SQL is TRUE."""
        results = self.evaluate_expressions([rule.to_sql(self.dialect) for rule in rules])
        return [[index for index, value in enumerate(values) if value] for values in results]


class SparkDatabase(Database):
    def load_table(self, columns, types):
        arrays = {name: pa.array(x, ARROW_TYPES[types[name]]) for name, x in columns.items()}
        table = pa.table(arrays)
        table = table.append_column("id", pa.array(range(len(table))))
        self.connection.createDataFrame(table).createOrReplaceTempView("people")

    def run_query(self, query):
        return self.connection.sql(query).collect()


def start_spark(directory):
    if not (find_spec("pyspark") and shutil.which("java")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("pyspark or Java is not installed")
    from pyspark.sql import SparkSession

    options = {
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.ui.enabled": "false",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.warehouse.dir": str(directory),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        return SparkSession.builder.master("local[1]").config(map=options).getOrCreate()


def connect_database(dialect):
    if dialect == "sqlite":
        return sqlite3.connect(":memory:")
    if dialect == "duckdb":
        connection = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
    elif address := os.environ.get("WHOBENEFITS_POSTGRES"):
        import psycopg

        connection = psycopg.connect(address, autocommit=True)
    else:
        pytest.skip("WHOBENEFITS_POSTGRES holds no connection string")
    connection.execute("SET TimeZone = 'America/New_York'")  # results must not depend on it
    return connection


@pytest.fixture(scope="module", params=["duckdb", "sqlite", "postgres", "spark"])
def database(request, tmp_path_factory):
    if request.param == "spark":
        session = start_spark(tmp_path_factory.mktemp("spark"))
        yield SparkDatabase("spark", session)
        session.stop()
    else:
        connection = connect_database(request.param)
        yield Database(request.param, connection)
        connection.close()


def load_people(database):
    database.load_table(RAW, {name: sql_type for name, (sql_type, _) in COLUMNS.items()})


def build_condition_strategy(column):
    name, flag = st.just(column.name), st.booleans()
    options = [st.builds(Missing, name, flag)]
    if column.kind == "category":
        labels = st.lists(st.sampled_from([*column.labels, "unseen", "NA"]), max_size=4)
        options.append(st.builds(Among, name, labels.map(tuple), flag, flag))
    if column.name != SPECIAL_CHARACTER_NAME:
        values = [0, 1, 2.5] if column.labels else [0.1, 1, *column.values[~column.missing]]
        value, is_date = st.sampled_from(values), st.just(column.kind == "date")
        listed = st.lists(value, min_size=1, max_size=3).map(tuple)
        options += [
            st.builds(Range, name, value, st.none() | value, flag, is_date, flag, flag),
            st.builds(Range, name, st.none(), value, flag, is_date, flag, flag),
            st.builds(Among, name, st.just(()), flag, flag, listed, is_date),
        ]
    return st.one_of(options)


CONDITIONS_BY_COLUMN = {column.name: build_condition_strategy(column) for column in TABLE}
CONDITION = st.sampled_from(list(COLUMNS)).flatmap(lambda name: CONDITIONS_BY_COLUMN[name])
CONDITIONS = st.lists(CONDITION, max_size=2).map(tuple)
RULES = st.recursive(
    st.builds(Rule, CONDITIONS),
    lambda rules: st.builds(Rule, CONDITIONS, st.lists(rules, max_size=2).map(tuple)),
    max_leaves=3,
)


def negate_rule(rule):
    return Rule((), (rule,))


def assert_sql_matches_masks(database, rules, table):
    rules = [attach_schemas(rule, table) for rule in rules]
    for rule, row_indices in zip(rules, database.select_rows(*rules), strict=True):
        assert row_indices == np.flatnonzero(rule.mask(table)).tolist(), str(rule)


def list_boundary_rules(column, extra_bounds=()):
    """Each comparison with each value of the column, and its negation."""
    name, is_date = column.name, column.kind == "date"
    conditions = [Missing(name), *(Among(name, (label,)) for label in column.labels)]
    if not column.labels:
        for value in [*np.unique(column.values[~column.missing]), *extra_bounds]:
            conditions += [
                Range(name, value, date=is_date),
                Range(name, value, date=is_date, low_inclusive=True),
                Among(name, numbers=(value,), date=is_date),
            ]
    rules = [Rule((condition,)) for condition in conditions]
    return [*rules, *map(negate_rule, rules)]


def assert_column_matches(database, column, cells, sql_type="TEXT", extra_bounds=()):
    database.load_table({"x": cells}, {"x": sql_type})
    rules = list_boundary_rules(column, extra_bounds)
    assert_sql_matches_masks(database, rules, Table({"x": column}, len(cells)))


def read_column(cells, **options):
    column = read_table({"x": cells}, ReadOptions(**options))["x"]
    assert column.problem is None
    return column


def test_mask_json_text_and_sql_select_the_same_rows(database):
    load_people(database)

    # Rules are batched because a Spark query is slow, which also rules out shrinking.
    @settings(max_examples=6 if database.dialect == "spark" else 12, phases=[Phase.generate])
    @given(rules=st.lists(RULES, min_size=15, max_size=15))
    def check_rules(rules):
        for rule in (attach_schemas(rule, TABLE) for rule in rules):
            reloaded = msgspec.json.decode(msgspec.json.encode(rule), type=Rule)
            assert reloaded.to_sql(database.dialect) == rule.to_sql(database.dialect)
            for mask in (reloaded.mask(RAW), Rule.parse(str(rule)).mask(TABLE)):
                assert np.array_equal(mask, rule.mask(TABLE))
        for table in (TABLE, LEGACY_TABLE):
            assert_sql_matches_masks(database, rules, table)

    check_rules()


@pytest.mark.parametrize("table", [TABLE, LEGACY_TABLE], ids=["current", "legacy"])
def test_sql_matches_the_mask_at_every_boundary_value(database, table):
    load_people(database)
    for column in table:
        rules = list_boundary_rules(column)
        assert_sql_matches_masks(database, rules if table is TABLE else rules[::4], table)


def test_sql_matches_the_mask_without_a_recorded_schema(database):
    load_people(database)
    texts = [
        "whole > 0 and not (whole < 10 or missing)",
        "whole is missing or whole in (1, 65)",
        "flag = true or day <= 2020-01-01",
        "day < 2020-01-01 00:00:01 or zoned = 2020-01-01",
        "moment >= 2020-01-01 00:00:01 or day = 2020-02-29 12:00",
        str(Among(SPECIAL_CHARACTER_NAME, ("yes", "север", "o'k"), negated=True)),
    ]
    rules = list(map(Rule.parse, texts))
    assert database.select_rows(*rules) == [np.flatnonzero(r.mask(RAW)).tolist() for r in rules]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("age > 65", '"age" > 65'),
        ("30 < age <= 65", '"age" > 30 AND "age" <= 65'),
        ("not (age > 65)", '("age" <= 65 OR "age" IS NULL)'),
        ("(age not in (1, 2) or missing)", '("age" NOT IN (1, 2) OR "age" IS NULL)'),
        ("age is not missing", '"age" IS NOT NULL'),
        ("day >= 2024-03-01", "\"day\" >= '2024-03-01 00:00:00+00'"),
    ],
)
def test_typed_columns_are_compared_directly(text, expected):
    table = read_table({"age": [30, 70], "day": [date(2024, 1, 1), date(2024, 5, 5)]})
    assert Rule.parse(text).to_sql() == attach_schemas(Rule.parse(text), table).to_sql() == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("real <= 1", '"real" <= 1'),
        ("real > 1", '"real" > 1 AND "real" <> CAST(\'NaN\' AS DOUBLE PRECISION)'),
        ("flag = true", '"flag" = TRUE'),
    ],
)
def test_nan_is_tested_only_where_it_changes_the_result(text, expected):
    table = read_table({"real": [0.5, math.nan], "flag": [True, False]})
    assert attach_schemas(Rule.parse(text), table).to_sql() == expected


@pytest.mark.parametrize("form", ["REAL", "widened", "shortest decimal"])
def test_float32_is_compared_as_its_shortest_decimal(database, form):
    float32_values = np.array([0.8, 0.7, -6.1, 0, 65, 3e10, math.nan], np.float32)
    float32_values = np.append(
        float32_values, [np.nextafter(float32_values[0], np.float32(x)) for x in (0, 1)]
    )
    decimals = [float(str(x)) for x in float32_values]
    column = Column("x", "number", np.array(decimals), storage="float32", has_missing=True)
    cells = decimals if form == "shortest decimal" else float32_values.tolist()
    sql_type = "REAL" if form == "REAL" else "DOUBLE PRECISION"
    assert_column_matches(database, column, cells, sql_type, [0.80000001, 0.69999999, -1e39, 1e39])


@pytest.mark.parametrize(
    "cells",
    [
        ["(5)", "3", "(0.5)", None],
        ["−5", "3", "−0.5", "1e−3"],
        ["１２", "－３．５", "7"],
        ["1\u2009200,5", "(3,25)", "NA"],
        [f"(€{index}.5)" if index % 2 else f"€ {index},000.5" for index in range(1, 15)],
    ],
    ids=["parentheses", "minus", "full width", "thin space", "currency"],
)
def test_sql_parses_number_notations(database, cells):
    column = read_column(cells)
    assert column.kind == "number"
    assert_column_matches(database, column, cells)


@pytest.mark.parametrize(
    ("date_format", "cells", "is_sqlite_supported"),
    [
        ("%m/%d/%Y %I:%M %p", ["1/31/2020 12:05 AM", "03/08/2020 2:30 am", "1/2/2020 1:05 PM"], 0),
        ("%d/%m/%y", ["31/01/69", "29/02/72", "1/2/99", "29/02/00", "5/5/20", "NA"], 1),
        ("%d%b%Y", ["31JAN2020", "1feb2020"], 0),
        ("%B %d, %Y", ["May 5, 2020", "September 30, 1999"], 0),
        ("%Y%m%d", ["20240131", "19991205", "NA"], 1),
        ("%d.%m.%YT%H:%M:%S", ["31.01.2020T23:59:01", "1.2.2020T1:02:03"], 0),
        (None, [f"2020-01-01 01:30:00{x}" for x in ("+02", "-0330", "+05:30", "Z", " UTC")], 1),
    ],
)
def test_sql_parses_date_formats_or_rejects_them(database, date_format, cells, is_sqlite_supported):
    column = read_column(cells, date_format=date_format)
    assert column.kind == "date"
    if database.dialect != "sqlite" or is_sqlite_supported:
        assert_column_matches(database, column, cells)
    else:
        with pytest.raises(InputError, match=r'Column "x" .* Store them as dates'):
            assert_column_matches(database, column, cells)


@pytest.mark.parametrize("max_year", [1999, 2010, 2085])
def test_two_digit_years_follow_max_year(database, max_year):
    cells = [f"31/01/{year:02}" for year in (0, 10, 11, 45, 68, 69, 70, 85, 86, 99)]
    column = read_column(cells, date_format="%d/%m/%y", max_year=max_year)
    assert_column_matches(database, column, cells)


@pytest.mark.parametrize("sql_type", ["BIGINT", "DOUBLE PRECISION"])
@pytest.mark.parametrize(
    ("date_format", "numbers"),
    [("%Y%m%d", [20240131, 19991205]), ("%d%m%Y", [31012024, 15121999])],
)
def test_sql_matches_dates_stored_as_numbers(database, sql_type, date_format, numbers):
    cells = [*numbers, None] if sql_type == "BIGINT" else [*map(float, numbers), math.nan, None]
    column = read_column(cells, date_format=date_format)
    assert_column_matches(database, column, cells, sql_type, [column.values[0] + 0.5])


@pytest.mark.parametrize("storage", ["integer", "unknown"])
@pytest.mark.parametrize("date_format", ["%Y%m%d", "%d%m%Y"])
def test_bigquery_never_casts_an_integer_to_a_timestamp(storage, date_format):
    column = Column("x", "date", np.zeros(1), date_format=date_format, storage=storage)
    sql = attach_schemas(Rule.parse("x > 2024-01-31"), Table({"x": column}, 1)).to_sql("bigquery")
    for cast in sqlglot.parse_one(sql, read="bigquery").find_all(exp.Cast):
        assert not (
            isinstance(cast.this, exp.Column) and cast.is_type(*exp.DataType.TEMPORAL_TYPES)
        )


@pytest.mark.parametrize("storage", ["float", "text", "unknown"])
def test_sql_matches_long_codes_stored_as_doubles(database, storage):
    cells = [12345678.0, 10000000.0, 123456789012.0, 5.0, math.nan, None]
    column = replace(read_column(cells, categorical=("x",)), storage=storage)
    assert_column_matches(database, column, cells, "DOUBLE PRECISION")


def test_sql_matches_integer_codes_beyond_float_precision(database):
    cells = [2**53 + 1, 2**53 + 2, 2**53]
    assert_column_matches(database, read_column(cells), cells, "BIGINT")


def test_sql_distinguishes_case_sensitive_labels(database):
    column = Column("x", "category", np.array([0, 1, 2, 1, -1, -1]), ("AA", "Aa", "aa"))
    column = replace(column, storage="text", has_missing=True)
    database.load_table({"x": ["AA", "Aa", "aa", " Aa", "na", None]}, {"x": "TEXT"})
    rules = [Rule.parse(text) for text in ("x = Aa", "x != Aa", "not (x = aa)", "x is missing")]
    rules = [attach_schemas(rule, Table({"x": column}, 6)) for rule in rules]
    assert database.select_rows(*rules) == [[1, 3], [0, 2], [0, 1, 3, 4, 5], [4, 5]]


def test_sql_ignores_redacted_labels(database):
    column = Column("x", "category", np.arange(3), ("", "", "2"), storage="text")
    database.load_table({"x": ["1", "3", "2", ""]}, {"x": "TEXT"})
    rules = [Rule.parse(text) for text in ("x > 1", "x != '2'", "x = '3'")]
    rules = [attach_schemas(rule, Table({"x": column}, 3)) for rule in rules]
    assert database.select_rows(*rules) == [[1, 2], [0, 1], [1]]


def test_case_expression_gives_the_first_matching_label(database):
    database.load_table({"x": [1, 5, None, 0]}, {"x": "BIGINT"})
    label = "o'k ${system:user.name}"
    cases = [(Rule.parse("x > 2"), label), (Rule.parse("not (x < 1)"), "b")]
    assert database.evaluate_expressions([to_case_sql(cases, "c", database.dialect)]) == [
        ("b", label, "b", "c")
    ]


def test_spark_rejects_a_variable_in_a_column_name():
    with pytest.raises(InputError, match=r'"\$\{x\}".*Rename'):
        Rule.parse("`${x}` > 1").to_sql("spark")


def test_sql_matches_the_mask_on_unseen_labels_and_spellings(database):
    old = read_table({"site": ["Été", "b", "c"]})
    new = {"site": ["ÉTÉ ", "B", "d", None, "NaN", "c"]}
    database.load_table(new, {"site": "TEXT"})
    for text, expected in [("site in (Été, b)", [0, 1]), ("site not in (Été, b)", [2, 5])]:
        rule = attach_schemas(Rule.parse(text), old)
        assert database.select_rows(rule) == [np.flatnonzero(rule.mask(new)).tolist()] == [expected]


def test_sql_for_a_text_column_accepts_a_typed_database_column(database):
    typed = {"euros": [1200.5, 3.25, None], "british": [date(2020, 2, 1), date(2020, 1, 2), None]}
    database.load_table(typed, {"euros": "DOUBLE PRECISION", "british": "DATE"})
    rules = [
        attach_schemas(Rule.parse(text), TABLE) for text in ("euros > 100", "british > 2020-01-15")
    ]
    assert database.select_rows(*rules) == [[0], [0]]


def test_sql_matches_codes_stored_without_leading_zeros(database):
    rule = attach_schemas(Rule.parse("zip = 00501"), read_table({"zip": ["00501", "10001"]}))
    new = {"zip": [10001, 501, 5010]}
    database.load_table(new, {"zip": "BIGINT"})
    assert database.select_rows(rule) == [np.flatnonzero(rule.mask(new)).tolist()] == [[1]]


def test_sql_executes_at_the_rule_size_limits(database):
    database.load_table({"x": [0, 7, None]}, {"x": "BIGINT"})
    longest = Rule.parse(" and ".join(["x > 1"] * MAX_CONDITIONS))
    deepest = Rule.parse("not (" * MAX_NESTING_DEPTH + "x > 1" + ")" * MAX_NESTING_DEPTH)
    assert database.select_rows(longest, deepest) == [[1], [1]]


def test_value_labels_match_their_codes(database):
    sex = Column("sex", "category", np.arange(2), ("f", "m"), spellings=(("2", "f"), ("1", "m")))
    sex = replace(sex, storage="float")
    database.load_table({"sex": [1.0, 2.0, None]}, {"sex": "DOUBLE PRECISION"})
    assert database.select_rows(attach_schemas(Rule.parse("sex = f"), Table({"sex": sex}, 2))) == [
        [1]
    ]
    ambiguous = replace(sex, labels=("0", "1"), spellings=(("0", "1"), ("1", "2")))
    with pytest.raises(InputError, match="both a label and the code"):
        attach_schemas(Rule.parse("sex = 0"), Table({"sex": ambiguous}, 2)).to_sql(database.dialect)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_names_and_labels_are_escaped_in_every_dialect(dialect):
    labels = ("o'k", 'a"b', "c\\", "'); --", "\\'", "x\ny")
    names = [SPECIAL_CHARACTER_NAME, "ends in \\", "select"]
    rule = Rule(tuple(Among(name, labels) for name in names))
    (tree,) = sqlglot.parse(rule.to_sql(dialect), read=dialect)
    assert {column.name for column in tree.find_all(exp.Column)} == set(names)
    assert set(labels) <= {literal.name for literal in tree.find_all(exp.Literal)}
    for table in (TABLE, LEGACY_TABLE):
        for column in table:
            sql = attach_schemas(list_boundary_rules(column)[-1], table).to_sql(dialect)
            assert sqlglot.parse_one(sql, read=dialect).find(exp.Column).name == column.name


def test_unknown_dialect_error_lists_the_valid_dialects():
    with pytest.raises(InputError, match="postgres, duckdb"):
        Rule().to_sql("oracle")
