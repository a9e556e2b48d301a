"""No figure or prediction changes unless the golden outputs are recorded again."""

import json
import lzma

import pytest

from tests.golden.cases import CASES, compute_output
from tests.golden.record import OUTPUT_PATH, describe_platform

TOLERANCE = 1e-9


@pytest.fixture(scope="module")
def recorded_outputs():
    document = json.loads(lzma.decompress(OUTPUT_PATH.read_bytes()))
    if document["platform"] != describe_platform():
        pytest.skip(f"recorded on {document['platform']}, which may round differently")
    return document["outputs"]


def flatten_json(value, path=""):
    if not value or not isinstance(value, dict | list):
        return {path: value if not isinstance(value, dict | list) else "empty"}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, item in items for k, v in flatten_json(item, f"{path}/{key}").items()}


@pytest.mark.parametrize("name", CASES)
def test_output_equals_the_recorded_output(name, recorded_outputs):
    actual, expected = (
        flatten_json(compute_output(CASES[name])),
        flatten_json(recorded_outputs[name]),
    )
    assert actual == {
        path: pytest.approx(value, rel=TOLERANCE, abs=TOLERANCE) if type(value) is float else value
        for path, value in expected.items()
    }
