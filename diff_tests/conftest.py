"""The backend and the terms that the whole suite is run on."""

import pytest

from opdiff import _api
from opdiff._pytest_plugin import PREFIX
from opdiff._settings import load_settings
from opdiff.core._errors import OpdiffError


@pytest.fixture(scope="session")
def terms(pytestconfig: pytest.Config) -> _api.Terms:
    options = vars(pytestconfig.option).items()
    try:
        chosen = load_settings(
            {k.removeprefix(PREFIX): v for k, v in options if k.startswith(PREFIX)}
        )
        known = None if chosen.no_known else tuple(chosen.known)
        terms = _api.Terms(chosen.backend_spec, chosen.timeout, known, chosen.strict)
        _api.session_for(terms)
    except OpdiffError as error:
        pytest.exit(f"opdiff: {error}", returncode=2)
    return terms
