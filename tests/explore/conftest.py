import re

import pytest

STAYS = "SELECT g AS id, 'city ' || g % 3 AS city, g * 1.10 AS paid, g || '@x' || '.test' AS email"
STAYS += " FROM generate_series(1, 2000) g"
FETCH = "sql", {"query": STAYS}


def table_in(text):
    return re.search(r"result_[0-9a-f]+", text)[0]


class Exploring:
    def __init__(self, toolkit):
        self.toolkit = toolkit

    async def keep(self, query=STAYS, **options):
        return table_in((await self.toolkit.call("sql", {"query": query}, **options)).text)

    async def query(self, sql, **options):
        return await self.toolkit.call("query_results", {"sql": sql}, **options)


@pytest.fixture
def exploring(lab):
    return lambda **options: Exploring(lab.toolkit(**{"toolsets": "query", "explore": True} | options))
