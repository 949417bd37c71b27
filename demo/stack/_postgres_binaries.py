"""Finds the machine's PostgreSQL, or else fetches conda-forge's."""

import fcntl
import functools
import os
import pwd
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from demo.stack._process import StackError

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
    return next(filter(_usable, _installed()), None) or _fetched()


def _installed() -> Iterator[Path]:
    if initdb := shutil.which("initdb"):
        yield Path(initdb).resolve().parent
    for pattern in _USUAL_PLACES:
        yield from sorted(Path("/").glob(pattern), reverse=True)


def _usable(folder: Path) -> bool:
    # Running it rules out client-only installs, and those that only root may read.
    try:
        banner = subprocess.check_output([folder / "postgres", "--version"], text=True, cwd="/", **account())
    except (OSError, subprocess.CalledProcessError):
        return False
    major = re.search(r"\d+", banner)
    return major is not None and int(major[0]) >= OLDEST


def _cache() -> Path:
    if account():
        return Path("/var/cache/toolcrib")  # root's home is closed to the account that runs the server
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "toolcrib"


def _fetched() -> Path:
    cache = _cache()
    prefix = cache / "postgresql"
    complete = cache / "complete"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (complete.exists() and prefix.exists()):
                print(f"No PostgreSQL found. Fetching conda-forge's, once, into {cache}", file=sys.stderr)
                complete.unlink(missing_ok=True)
                shutil.rmtree(prefix, ignore_errors=True)  # what an interrupted fetch left
                cache.chmod(0o755)
                # A process of its own can be interrupted, and needs no event loop from the caller.
                script = Path(__file__).with_name("_fetch_postgres.py")
                subprocess.run([sys.executable, "-P", script, prefix], umask=0o022, check=True)
                complete.touch()
    except (OSError, subprocess.CalledProcessError) as error:
        raise StackError(
            f"Could not fetch PostgreSQL into {cache}. "
            f"Try again, or install PostgreSQL {OLDEST} or newer and put its `initdb` on PATH."
        ) from error
    return prefix / "bin"
