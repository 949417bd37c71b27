"""The options that guard a toolkit, each in a file of its own."""
