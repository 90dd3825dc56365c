"""The routes of the REST service."""
