"""Readers of users' own folders and tables."""
