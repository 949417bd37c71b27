"""The `explore` option: a large result is kept as a table, which a model queries with SQL."""
