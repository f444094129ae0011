"""These guards need a package index, so only `make test-released` runs them."""

import pytest

from tests.released.releases import RELEASES, NoHistory, install


def installed(release):
    try:
        return install(release)
    except NoHistory as absent:
        pytest.skip(str(absent))


@pytest.fixture(scope="session", params=RELEASES, ids=lambda release: release.commit)
def released(request):
    """Each release in turn."""
    return installed(request.param)


@pytest.fixture(scope="session")
def last_release():
    return installed(RELEASES[-1])
