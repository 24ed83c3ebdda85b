import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_dir():
    if not os.environ.get("COHORA_DATA"):
        pytest.skip("COHORA_DATA does not name the folder of public data sets")
    return Path(os.environ["COHORA_DATA"])
