import pytest
from click.testing import CliRunner

from tests.check.json_cases import data


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(command, words, **files):
        for name, value in files.items():
            (tmp_path / name).write_bytes(data(value))
        return CliRunner().invoke(command, words.split(), catch_exceptions=False)

    return run
