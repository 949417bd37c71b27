"""Fetches a server into a cache, once."""

import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from demo.stack._process import StackError


def from_conda(spec: str) -> Callable[[Path], object]:
    # A process of its own can be interrupted, and needs no event loop from the caller.
    script = Path(__file__).with_name("_conda.py")
    return lambda prefix: subprocess.run([sys.executable, "-P", script, spec, prefix], umask=0o022, check=True)


def fetched(name: str, install: Callable[[Path], object], otherwise: str) -> Path:
    """Return the folder that `install` has filled. `otherwise` is what a user can do if that fails."""
    if os.geteuid() == 0:
        cache = Path("/var/cache/toolcrib")  # root's home is closed to the account that runs the server
    else:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "toolcrib"
    prefix, complete = cache / name.lower(), cache / f"{name.lower()}.complete"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / f"{name.lower()}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (complete.exists() and prefix.exists()):
                print(f"No {name} found. Fetching it, once, into {cache}", file=sys.stderr)
                complete.unlink(missing_ok=True)
                shutil.rmtree(prefix, ignore_errors=True)  # what an interrupted fetch left
                cache.chmod(0o755)
                install(prefix)
                complete.touch()
    except (OSError, subprocess.CalledProcessError) as error:
        raise StackError(f"Could not fetch {name} into {cache}. Try again, or {otherwise}.") from error
    return prefix
