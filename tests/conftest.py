import os
import sys
from dataclasses import dataclass

import pytest
from helpers import SUPPORT
from hypothesis import settings

from opdiff import cli

# Workers and subprocesses find the test backends through this.
os.environ["PYTHONPATH"] = str(SUPPORT)
# For running the whole of diff_tests among opdiff's own tests.
settings.register_profile("brief", settings.get_profile("ci"), max_examples=8)


@pytest.fixture
def seeded():
    """Settings for a quick and repeatable property test."""
    return settings(derandomize=True, database=None, deadline=None, max_examples=60)


@dataclass
class Ran:
    status: int
    out: str
    err: str


@pytest.fixture
def opdiff(tmp_path, monkeypatch, capsys):
    """Runs the command line in this process, from an empty folder."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["opdiff", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return Ran(stop.value.code or 0, *capsys.readouterr())

    return call
