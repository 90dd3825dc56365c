"""Runs jobs, with Ray Tune or in the driver's own process."""
