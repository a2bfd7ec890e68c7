import pytest


@pytest.fixture(scope="session")
def saved(toy_monitor, tmp_path_factory):
    """The arguments that name the toy monitor."""
    file = tmp_path_factory.mktemp("saved") / "toy.whyood"
    toy_monitor.save(file)
    return file, "--model", "tests.toys:Net"
