import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture(scope="session")
def public_data():
    """The directory of public studies, which is not part of the project."""
    data_directory = Path(
        os.environ.get("WHOBENEFITS_DATA", REPOSITORY_ROOT.parent / "shared" / "data")
    )
    if not data_directory.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"no public data in {data_directory}"
        )
    return data_directory
