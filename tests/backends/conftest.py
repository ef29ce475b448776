import pytest


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """Releases are built for real, in a folder that xdist's workers share."""
    with pytest.MonkeyPatch.context() as patch:
        root = tmp_path_factory.getbasetemp()
        root = root.parent if root.name.startswith("popen-") else root
        patch.setenv("OPDIFF_CACHE", str(root / "releases"))
        yield
