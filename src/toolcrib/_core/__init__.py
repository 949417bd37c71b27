"""What every part shares: tools, calls, results, errors and the life of a toolkit."""
