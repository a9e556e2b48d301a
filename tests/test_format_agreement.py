"""A table gives identical results as a dataframe, Parquet, Stata, Excel and CSV."""

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

import whobenefits as wb

ROW_COUNT = 240


def make_column(kind, rng):
    if kind == "label":
        return pd.Series(rng.choice(["north", "south east", "Total", "été"], ROW_COUNT))
    if kind == "date":
        return pd.Series(
            pd.Timestamp("1995-06-01") + pd.to_timedelta(rng.integers(0, 9000, ROW_COUNT), "D")
        )
    if kind == "integer":
        return pd.Series(rng.integers(-30, 30, ROW_COUNT))
    values = pd.Series(rng.uniform(1, 3, ROW_COUNT).round(1 if kind == "float32" else 3))
    return values.astype(kind)


@settings(max_examples=10)
@given(
    kinds=st.lists(
        st.sampled_from(["label", "date", "integer", "float32", "float64"]), min_size=1, max_size=3
    ),
    has_missing=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_all_formats_produce_identical_results(tmp_path_factory, kinds, has_missing, seed):
    rng, directory = np.random.default_rng(seed), tmp_path_factory.mktemp("formats")
    table = pd.DataFrame({f"x{index}": make_column(kind, rng) for index, kind in enumerate(kinds)})
    table["t"] = rng.integers(2, size=ROW_COUNT)
    in_subgroup = table.x0.rank(pct=True) > 0.5
    table["y"] = (3 * table.t * in_subgroup + rng.normal(size=ROW_COUNT)).round(3)
    table["x0"] = table.x0.mask(has_missing & (rng.random(ROW_COUNT) < 0.1))

    table.to_parquet(directory / "table.parquet")
    table.to_csv(directory / "table.csv", index=False)
    dates = dict.fromkeys(table.select_dtypes("datetime"), "td")
    table.to_stata(directory / "table.dta", write_index=False, version=118, convert_dates=dates)
    # A workbook has no float32 type, so write the shortest decimal of each value.
    float32_names = table.select_dtypes("float32").columns
    typed = table.assign(**{name: table[name].astype(float).round(1) for name in float32_names})
    typed.to_excel(directory / "table.xlsx", index=False)

    def summarize_result(source):
        findings = wb.find(source, "t", "y", "all", randomized=True)
        rule = findings.best.rule
        return str(rule), rule.mask(source).tolist(), findings.best.effect, findings.about.data_hash

    expected = summarize_result(table)
    for path in directory.iterdir():
        assert summarize_result(path) == expected, path.suffix
