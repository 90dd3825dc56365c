"""Specs, search spaces, records, settings and errors. Nothing here imports torch."""
