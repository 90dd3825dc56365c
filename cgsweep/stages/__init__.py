"""The cached steps that methods are made of."""
