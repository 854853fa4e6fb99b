import os
import shutil
import signal
import sys

import pytest

from tests.support import CORPUS, missing_program, write_s3cfg

os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    HF_HUB_DISABLE_TELEMETRY="1",
    NO_ALBUMENTATIONS_UPDATE="1",
    HF_DATASETS_OFFLINE="1",
    HF_DATASETS_DISABLE_PROGRESS_BARS="1",
    PATH=os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"],
)
# A shell starts a background job with interrupts ignored, and its children inherit that. Tests send real ones.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """IPython with the magics. It is gone afterwards, as results word their next cell for it while it is there."""
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # which the shell replaces
    running = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    running.run_line_magic("load_ext", "dsexplore")
    yield running
    InteractiveShell.clear_instance()


@pytest.fixture
def corpus():
    if not CORPUS.exists():
        pytest.skip(f"there is no corpus at {CORPUS}")
    return CORPUS


@pytest.fixture(params=["native", "portable"])
def system(request, monkeypatch):
    """Runs a test on this system's fast paths, and again on those of macOS and Windows."""
    if request.param == "portable":
        monkeypatch.setenv("DSEXPLORE_PORTABLE", "1")
    return request.param


@pytest.fixture
def ffmpeg():
    """The product needs no FFmpeg, but the libraries that it is compared with do."""
    if not shutil.which("ffmpeg"):
        missing_program("FFmpeg is not installed, and the reference library needs it")


@pytest.fixture(scope="session")
def store():
    import dsexplore as dx

    try:
        running = dx.demo.ObjectStore()
    except dx.MissingDependencyError as error:
        missing_program(str(error))
    with running:
        assert running.server == "seaweedfs" or not os.environ.get("CI")
        yield running


@pytest.fixture
def s3cfg(store, tmp_path, monkeypatch):
    """The store as `s3cmd --configure` records it, and no other S3 settings."""
    for name in [name for name in os.environ if name.startswith("AWS_") and name != "AWS_EC2_METADATA_DISABLED"]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "S3CMD_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / name))
    return write_s3cfg(tmp_path / "S3CMD_CONFIG", store.options)
