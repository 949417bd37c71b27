"""Measurements against the real Toolbox server: `scripts/bench` and `scripts/soak`."""
