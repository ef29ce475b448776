"""The backend and the settings that the whole suite is run on."""

import contextlib
from pathlib import Path

import pytest

from opdiff import pytest_record
from opdiff.core.errors import OpdiffError
from opdiff.diff_tests.checking import asked_for, stop_run
from opdiff.diff_tests.suite import Suite, suite_of
from opdiff.pytest_plugin import options_of
from opdiff.settings import describe_settings, load_settings


def pytest_configure(config: pytest.Config) -> None:
    if (seed := config.getoption("--hypothesis-seed", None)) is not None:
        asked_for["seed"] = seed
    with contextlib.suppress(OpdiffError):  # which collecting reports
        if examples := load_settings(options_of(config)).examples:
            asked_for["cases"] = examples


@pytest.fixture(scope="session")
def suite(request: pytest.FixtureRequest) -> Suite:
    try:
        suite = suite_of(request.config)
        _ = suite.probed, suite.support
    except OpdiffError as error:
        stop_run(request, error)
    # `-q` leaves the header out.
    pytest_record.current.remarks[describe_settings(options_of(request.config))] = 0
    return suite


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """With no graphs asked for, pytest would show their test as skipped."""
    for item in [item for item in items if item.name.startswith("test_graphs_agree[")]:
        if item.path.parent == Path(__file__).parent and not suite_of(config).themes:
            items.remove(item)
