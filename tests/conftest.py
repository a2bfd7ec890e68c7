import os
import tempfile
from collections import namedtuple

import pytest
from hypothesis import settings

from tests import toys
from tests.support import data

Ran = namedtuple("Ran", "status out err")

# Tests also download through timm and transformers, whose client fails on a timeout of over 24 days.
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 10)), 86_400))

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    """Converted models go to a folder of this run's own, which its workers and commands share."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory(prefix="whyood-converted-")
        os.environ["HF_ASSETS_CACHE"] = folder.name
        config.add_cleanup(folder.cleanup)


@pytest.fixture(scope="session")
def data_root():
    """The folder of real images and name lists. Tests that take it skip where it isn't set."""
    if data.root() is None:
        pytest.skip(f"needs real images: {data.MISSING}")
    return data.root()


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Tests, and the commands that they start, leave the user's feature cache alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WHYOOD_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def normal_folder(tmp_path_factory):
    """150 generated images of three classes. Don't change it."""
    return toys.write_folder(tmp_path_factory.mktemp("normal"), 150)


@pytest.fixture(scope="session")
def new_folder(tmp_path_factory):
    """30 fresh normal images, and 10 unusual ones under odd/. Don't change it."""
    return toys.write_folder(tmp_path_factory.mktemp("new"), 40, 1000, (*toys.CLASSES, "odd"))


@pytest.fixture(scope="session")
def toy_monitor(normal_folder):
    """Fitted on `normal_folder` with the toy classifier. Don't change it."""
    from whyood import Monitor

    return Monitor(toys.classifier(), preprocess=toys.PREPROCESS).fit(normal_folder, unseen=True)


@pytest.fixture
def whyood(monkeypatch, capsys):
    """Run the command line in this process. Gives the exit status, standard output and standard error."""
    from whyood.cli import main

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr("sys.argv", ["whyood", *map(str, arguments)])
        monkeypatch.setattr("signal.signal", lambda *_: None)
        with pytest.raises(SystemExit) as ended:
            main()
        return Ran(ended.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def saved(toy_monitor, tmp_path_factory):
    """The arguments that name the toy monitor."""
    file = tmp_path_factory.mktemp("saved") / "toy.whyood"
    toy_monitor.save(file)
    return file, "--model", "tests.toys:Net"
