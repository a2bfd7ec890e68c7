import pytest
from hypothesis import settings

from benchmarks import data

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data_root():
    """The folder of real images and name lists. Tests that take it skip where it isn't set."""
    if data.root() is None:
        pytest.skip(f"needs real images: {data.MISSING}")
    return data.root()
