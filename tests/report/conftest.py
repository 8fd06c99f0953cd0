import pytest

from evaluation.browser import CHROMIUM, launch_chromium


@pytest.fixture(scope="module")
def chromium():
    """Launch Chromium without assigning the test to the browser tier."""
    if CHROMIUM is None:
        pytest.skip("Chromium is not on the PATH")
    with launch_chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def browser(chromium):
    return chromium
