"""Normalisation of category labels."""

import unicodedata

import pandas as pd

from whobenefits.io.read import read_table
from whobenefits.rules.rule import Rule


def test_nfc_and_nfd_forms_map_to_one_label():
    composed, decomposed = (unicodedata.normalize(form, "Genève") for form in ("NFC", "NFD"))
    table = read_table({"city": [composed, decomposed, "Bern"]})
    assert len(table["city"].labels) == 2
    assert Rule.parse(f'city = "{decomposed}"').mask(table).tolist() == [True, True, False]


def test_integer_categorical_dtype_is_read_as_category():
    table = read_table(pd.DataFrame({"stage": pd.Categorical([1, 2, 2]), "age": [1, 2, 2]}))
    assert (table["stage"].kind, table["stage"].labels) == ("category", ("1", "2"))
    assert table["age"].kind == "number"
