"""Which cells are held out, and which split each row belongs to."""
