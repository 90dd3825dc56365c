"""Heads, losses, metrics, and the two training loops that every method shares."""
