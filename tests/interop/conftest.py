import fcntl
import shutil
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def node():
    """Installs the packages, and returns a function that gives the command for one."""
    if not shutil.which("npm"):
        pytest.fail("--interop needs Node 26 or newer, with npm.", pytrace=False)
    wanted, installed = HERE / "package.json", HERE / "node_modules" / ".installed"
    with wanted.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # Each worker process gets here.
        if not installed.exists() or installed.read_bytes() != file.read():
            flags = ["--ignore-scripts", "--no-package-lock", "--no-audit", "--no-fund", "--no-update-notifier"]
            subprocess.run(["npm", "install", *flags], cwd=HERE, check=True, timeout=300)
            shutil.copy(wanted, installed)

    def command(package, *arguments):
        program = HERE / "node_modules" / "@modelcontextprotocol" / package / "dist" / "index.js"
        return ["node", "--import", (HERE / "preload.mjs").as_uri(), str(program), *map(str, arguments)]

    return command
