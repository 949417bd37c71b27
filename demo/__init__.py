"""A hotel booking system to try toolcrib on. `scripts/demo` runs it."""
