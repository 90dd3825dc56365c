"""How training uses its device: precision, copies, compiling, and a meter of all that."""
