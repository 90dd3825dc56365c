"""Alembic's scripts. Never edit one that has been released."""
