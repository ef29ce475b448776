"""The backend and the terms that the whole suite is run on."""

import pytest

from opdiff import _api, _test_record
from opdiff._pytest_plugin import options_of
from opdiff._settings import describe_settings, load_settings
from opdiff.core._errors import OpdiffError
from opdiff.diff_tests._checking import stop_run


@pytest.fixture(scope="session")
def terms(request: pytest.FixtureRequest) -> _api.Terms:
    options = options_of(request.config)
    try:
        chosen = load_settings(options)
        known = None if chosen.no_known else tuple(chosen.known)
        terms = _api.Terms(chosen.backend_spec, chosen.timeout, known, chosen.strict)
        _api.session_for(terms)
    except OpdiffError as error:
        stop_run(request, error)
    _test_record.current.remarks[describe_settings(options)] = 0  # `-q` leaves the header out
    return terms
