"""The backend and the settings that the whole suite is run on."""

import pytest

from opdiff import api, pytest_record
from opdiff.core.errors import OpdiffError
from opdiff.diff_tests.checking import stop_run
from opdiff.pytest_plugin import options_of
from opdiff.settings import describe_settings, load_settings


@pytest.fixture(scope="session")
def chosen(request: pytest.FixtureRequest) -> api.SessionSettings:
    options = options_of(request.config)
    try:
        given = load_settings(options)
        known = None if given.no_known else tuple(given.known)
        chosen = api.SessionSettings(given.backend_spec, given.timeout, known, given.strict)
        api.session_for(chosen)
    except OpdiffError as error:
        stop_run(request, error)
    pytest_record.current.remarks[describe_settings(options)] = 0  # `-q` leaves the header out
    return chosen
