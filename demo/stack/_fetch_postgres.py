"""A script that installs conda-forge's PostgreSQL in the folder it is given."""

import asyncio
import signal
import sys
from pathlib import Path

import rattler


async def fetch(prefix: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        ["postgresql 18.*"],
        gateway=rattler.Gateway(cache_dir=prefix.parent / "index", show_progress=True),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=prefix.parent / "packages", show_progress=True)
    print(file=sys.stderr)  # the progress bars leave their line open


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # no traceback for Ctrl-C
    try:
        asyncio.run(fetch(Path(sys.argv[1])))
    except Exception as error:  # rattler's errors share no base class
        sys.exit(str(error))
