import pytest
from hypothesis import settings

from evaluation import studies as real_studies

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


TIER_BY_FIXTURE = {"studies": "real_data", "browser": "browser"}


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        for fixture in TIER_BY_FIXTURE.keys() & set(item.fixturenames):
            item.add_marker(TIER_BY_FIXTURE[fixture])
        # The fast tier runs only seed 0 of a test that is parametrised by seed.
        if hasattr(item, "callspec") and item.callspec.params.get("seed"):
            item.add_marker("calibration")


@pytest.fixture(scope="session")
def studies():
    if not real_studies.STUDY_DIRECTORY.is_dir():
        pytest.skip("the real studies are absent: set JOINTRPCA_STUDIES to their directory")
    return real_studies
