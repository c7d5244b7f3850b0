import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real recordings."""
    if "AVSR_TEST_DATA" not in os.environ:
        pytest.skip("AVSR_TEST_DATA does not name a folder of real recordings")
    return Path(os.environ["AVSR_TEST_DATA"]).resolve()
