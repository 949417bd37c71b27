"""Hotel tasks for a real model, scored against the database. `scripts/eval` runs them."""
