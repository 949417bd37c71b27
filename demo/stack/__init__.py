"""A real PostgreSQL and a real Toolbox server on loopback, without Docker."""

from demo.stack._hotel import TOOLS, Stack, hotel_stack, load_hotels
from demo.stack._postgres import Postgres, postgres
from demo.stack._process import StackError, free_port
from demo.stack._toolbox import Toolbox, toolbox, toolbox_binary

__all__ = [
    "TOOLS",
    "Postgres",
    "Stack",
    "StackError",
    "Toolbox",
    "free_port",
    "hotel_stack",
    "load_hotels",
    "postgres",
    "toolbox",
    "toolbox_binary",
]
