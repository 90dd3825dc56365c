"""The checks on every request: who sends it, its body, the paths that it names and its size."""
