import pytest

from tests.adapters.drivers import DRIVERS
from tests.support import lab as labs
from tests.support.background import serve
from tests.support.model import Model


class StammeringModel(Model):
    """Stops writing its arguments at a last value of "<cut>", which leaves them malformed."""

    async def handle(self, request):
        response = await super().handle(request)
        response.text = response.text.replace('<cut>\\"}', "")
        return response


@pytest.fixture
def model():
    model = StammeringModel()
    with serve(model.handle) as url:
        model.url = f"{url}/v1"
        yield model


@pytest.fixture(params=DRIVERS)
def framework(request):
    return request.param


@pytest.fixture
def entry():
    return "async"


@pytest.fixture
async def driver(framework, entry, model):
    driver = DRIVERS[framework](model.url, sync=entry == "sync")
    yield driver
    await driver.close()


@pytest.fixture(scope="session")
def names_lab(tmp_path_factory, database_env):
    """A Toolbox whose one tool returns its arguments, and their names, which the frameworks use as well."""
    names = [*labs.ODD_NAMES, "run_manager", "runtime", "callbacks", "tool_call_id", "ctx", "args", "kwargs", "title"]
    statement = "SELECT " + ", ".join(f'${i}::text AS "{name}"' for i, name in enumerate(names, 1))
    entries = [labs.tool("odd-names", statement, *map(labs.param, names))]
    with labs.lab(tmp_path_factory.mktemp("names"), database_env, entries) as lab:
        yield lab.url, names
