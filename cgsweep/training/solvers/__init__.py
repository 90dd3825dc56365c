"""Faster ways to train a head on fixed features: L-BFGS, and many heads at once."""
