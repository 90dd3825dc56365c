"""From a spec to a driver: what is checked at once, what the driver checks, and the wait."""
