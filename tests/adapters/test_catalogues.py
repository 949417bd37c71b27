"""The manual's examples of a framework's own deferred loading."""

import re
import warnings

import pytest

from tests.support.model import script
from tests.test_docs import ROOT

SEARCH = {"pydantic-ai": ("search_tools", {"queries": ["echo"]}), "langchain": ("tool_search", {"query": "echo"})}


@pytest.mark.parametrize("framework", SEARCH)
async def test_tool_is_offered_only_once_it_has_been_found(driver, lab, model, framework):
    section = (ROOT / "docs/frameworks.md").read_text().partition("## Large catalogues")[2]
    code = re.findall(r"```py\n(.*?)```", section, re.S)[list(SEARCH).index(framework)]
    async with lab.toolkit(toolsets=["read", "odd"]) as toolbox:
        given = driver.model() if framework == "langchain" else driver.agent(toolbox).model
        with warnings.catch_warnings(action="ignore"):  # That LangChain's is in beta.
            exec(code, names := {"toolbox": toolbox, "model": given})
        outcome = await driver.run(names["agent"], script(SEARCH[framework], ("echo", {"guest": "ana"})))
    assert [offered.keys() & toolbox.functions.keys() for offered in model.offered[:2]] == [set(), {"echo"}]
    assert outcome.text.endswith('{"guest":"ana","note":null}')
