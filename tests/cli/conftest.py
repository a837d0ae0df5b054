import pytest

from jaxphy.cli import main


@pytest.fixture
def jaxphy(tmp_path, monkeypatch, capsys):
    """Run a command line in an empty folder. Return its status, output and error output."""
    monkeypatch.chdir(tmp_path)

    def run(command):
        return main(command.split()), *capsys.readouterr()

    return run
