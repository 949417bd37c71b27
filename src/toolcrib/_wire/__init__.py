"""One request under one deadline: who sends it, how it travels, and when it may be repeated."""
