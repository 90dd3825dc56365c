"""The driver of a sweep: search, select, confirm."""
