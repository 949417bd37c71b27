"""Long runs under faults, each reconciled with the database."""
