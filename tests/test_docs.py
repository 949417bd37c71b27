import inspect
import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

import pytest

import toolcrib
from tests.support.model import script
from toolcrib._core.tool import CallOptions
from toolcrib._mcp.toolkit import Options
from toolcrib.agno._adapter import AgnoOptions

REQUEST = '"Cancel my stay in Basel."'
ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M), 1)
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_runs(hotel, hotel_db, model, tmp_path, name):
    if '"tools.lock"' in EXAMPLES[name]:
        command = re.search("^toolcrib (lock .*)", (ROOT / "docs/policy.md").read_text(), re.M)[1]
        words = command.replace("http://127.0.0.1:5001", hotel.url).split()
        subprocess.run([sys.executable, "-m", "toolcrib", *words], cwd=tmp_path, check=True)
    program, code = tmp_path / "example.py", EXAMPLES[name].replace("http://127.0.0.1:5001", hotel.url)
    program.write_text(code.replace(REQUEST, repr(script(("cancel-booking", {"booking_id": 1})))))
    env = {**os.environ, "OPENAI_BASE_URL": model.url, "OPENAI_API_BASE": model.url, "OPENAI_API_KEY": "unused"}
    done = subprocess.run(
        [sys.executable, program], cwd=tmp_path, env=env, input="y", capture_output=True, text=True, timeout=90
    )
    assert done.returncode == 0, done.stderr
    # Agno reports a failed run in its log and goes on.
    assert not re.search("Traceback|ERROR", done.stdout + done.stderr)
    assert all(model.offered)
    if REQUEST in code:
        assert re.search(r"cancel-booking.*\? .*Cancelled", done.stdout, re.S)
        assert hotel_db.execute("SELECT status FROM bookings WHERE id = 1").fetchone() == ("cancelled",)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r'(?:\]\(|src=")(?!http)([^)"]+)', page.read_text()):
        path, _, anchor = target.partition("#")
        linked = page.parent / path if path else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], target


def public_names():
    """Yield every exported name, and each of our classes' public members and parameters."""
    modules = [toolcrib.__name__, *(f"toolcrib.{each.name}" for each in iter_modules(toolcrib.__path__))]
    for module in (import_module(name) for name in modules if "._" not in name):
        yield module.__name__
        for name in module.__all__:
            yield name
            value = getattr(module, name)
            if inspect.isfunction(value):
                yield from inspect.signature(value).parameters
            elif module.__name__ != "toolcrib.agno":  # Its classes have Agno's members.
                yield from (*vars(value), *inspect.get_annotations(value))
    for options in (Options, AgnoOptions, CallOptions):
        yield from options.__annotations__
    for kind in (toolcrib.MCPTools, toolcrib.MCPToolbox, toolcrib.MCPClient, toolcrib.MCPServer):
        yield from inspect.signature(kind).parameters


def test_reference_has_every_public_name():
    code = " ".join(re.findall(r"```.*?```|`.*?`", (ROOT / "docs/api.md").read_text(), re.S))
    names = {name for name in public_names() if not name.startswith("_")} - {"toolcrib"}
    assert len(names) > 150
    assert names - {*re.findall(r"\w+", code), *re.findall(r"toolcrib\.\w+", code)} == set()


def test_readme_lists_every_page():
    assert {page.name for page in PAGES[1:]} <= set(re.findall(r"[\w-]+\.md", PAGES[0].read_text()))
