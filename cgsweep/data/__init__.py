"""Data sets: reading, checking and splitting rows. Nothing here imports torch."""
