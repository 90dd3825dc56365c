"""The trainer that every method shares, with its heads, losses, callbacks and metrics."""
