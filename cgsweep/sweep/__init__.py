"""Runs a sweep. Start reading at driver.py, which lists its phases."""
