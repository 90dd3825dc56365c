"""The stage cache: entries of tensors, addressed by the content that made them."""
