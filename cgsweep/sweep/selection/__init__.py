"""Chooses the model on validation data, then evaluates it on the test set."""
