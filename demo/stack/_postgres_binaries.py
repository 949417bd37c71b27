"""Finds the machine's PostgreSQL, or else fetches conda-forge's."""

import functools
import os
import pwd
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from demo.stack._fetch import fetched, from_conda

OLDEST = 13  # the schema uses normalize()

# Where Debian, Red Hat and Homebrew keep the server programs, off PATH.
_USUAL_PLACES = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
)


def account() -> dict[str, Any]:
    """Options for `subprocess` that step down from root, as which PostgreSQL refuses to run."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


@functools.cache
def postgres_bin() -> Path:
    """The folder that holds `initdb` and `postgres`."""
    installed = next(filter(_usable, _installed()), None)
    advice = f"install PostgreSQL {OLDEST} or newer and put its `initdb` on PATH"
    return installed or fetched("PostgreSQL", from_conda("postgresql 18.*"), advice) / "bin"


def _installed() -> Iterator[Path]:
    if initdb := shutil.which("initdb"):
        yield Path(initdb).resolve().parent
    for pattern in _USUAL_PLACES:
        yield from sorted(Path("/").glob(pattern), reverse=True)


def _usable(folder: Path) -> bool:
    # Running it rules out client-only installs, and those that only root may read.
    try:
        banner = subprocess.check_output([folder / "postgres", "--version"], text=True, cwd="/", **account())
    except OSError, subprocess.CalledProcessError:
        return False
    major = re.search(r"\d+", banner)
    return major is not None and int(major[0]) >= OLDEST
