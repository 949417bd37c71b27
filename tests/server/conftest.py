import pytest


@pytest.fixture(params=["legacy", "auto"])
def era(request):
    """The client's mode: the protocol with a handshake, or the current one."""
    return request.param
