"""nbval holds each cell's text against the text that is stored with it. `make notebooks` stores that again."""

import pytest

from scripts.store_outputs import NO_BARS


def pytest_collectstart(collector):
    # The HTML and the warnings hold measured figures. A result's text form holds none, and the browser tests see HTML.
    if collector.path.suffix == ".ipynb":
        collector.skip_compare += ("text/html", "stderr")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    with pytest.MonkeyPatch.context() as patch:  # for the kernel, which starts here
        for name in NO_BARS:
            patch.setenv(name, "1")
        return (yield)
