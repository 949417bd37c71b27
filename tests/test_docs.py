import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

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
    script = tmp_path / "example.py"
    script.write_text(EXAMPLES[name].replace("http://127.0.0.1:5001", hotel.url))
    env = {**os.environ, "OPENAI_BASE_URL": model.url, "OPENAI_API_BASE": model.url, "OPENAI_API_KEY": "unused"}
    done = subprocess.run(
        [sys.executable, script], cwd=tmp_path, env=env, input="", capture_output=True, text=True, timeout=90
    )
    assert done.returncode == 0, done.stderr
    # Agno reports a failed run in its log and goes on.
    assert not re.search("Traceback|ERROR", done.stdout + done.stderr)
    assert all(model.offered)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r'(?:\]\(|src=")(?!http)([^)"]+)', page.read_text()):
        path, _, anchor = target.partition("#")
        linked = page.parent / path if path else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], target
