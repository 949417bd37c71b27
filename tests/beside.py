"""`python -m tests.beside PYTHON...`: make a call from each of these environments, where the wheel is installed."""

import subprocess
import sys

from demo.stack import hotel_stack

PROGRAM = """
import sys
from importlib.metadata import version
from toolcrib import MCPToolbox, MCPTools

with MCPToolbox(sys.argv[1], "my-bookings", bound_params={"guest": "alice"}) as toolbox:
    result = toolbox.call_sync("list-my-bookings")
assert len(result.rows) == len(result.content) == 2
try:
    assert MCPTools(url=sys.argv[1] + "/mcp").call_sync("list-all-bookings").rows
except ImportError as error:
    assert "needs mcp 2.4" in str(error)
print("A call works in", sys.prefix.rpartition("/")[2], "with mcp", version("mcp"))
"""

if __name__ == "__main__":
    assert sys.argv[1:]
    with hotel_stack() as hotel:
        for python in sys.argv[1:]:
            subprocess.run([python, "-I", "-c", PROGRAM, hotel.url], check=True)
