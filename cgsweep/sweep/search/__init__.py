"""Decides which setting to try next and when to stop. It uses no Ray, SQL or torch."""
