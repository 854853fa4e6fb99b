import pytest

from tests.browser.lab import jupyterlab


@pytest.fixture(scope="package")
def lab(tmp_path_factory):
    with jupyterlab(tmp_path_factory.mktemp("lab")) as running:
        yield running
