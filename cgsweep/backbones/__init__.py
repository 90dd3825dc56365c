"""Pretrained encoders, one file a model family."""
