"""The export format of a trained model, and prediction from it."""
