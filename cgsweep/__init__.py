"""Hyperparameter sweeps for compositional generalization."""
