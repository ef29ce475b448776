"""The backend and the terms that the whole suite is run on."""

import pytest

from opdiff import api, pytest_record
from opdiff.core.errors import OpdiffError
from opdiff.diff_tests.checking import stop_run
from opdiff.pytest_plugin import options_of
from opdiff.settings import describe_settings, load_settings


@pytest.fixture(scope="session")
def terms(request: pytest.FixtureRequest) -> api.Terms:
    options = options_of(request.config)
    try:
        chosen = load_settings(options)
        known = None if chosen.no_known else tuple(chosen.known)
        terms = api.Terms(chosen.backend_spec, chosen.timeout, known, chosen.strict)
        api.session_for(terms)
    except OpdiffError as error:
        stop_run(request, error)
    pytest_record.current.remarks[describe_settings(options)] = 0  # `-q` leaves the header out
    return terms
