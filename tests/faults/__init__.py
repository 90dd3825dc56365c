"""The fault run: breaks running sweeps at seeded moments, and checks that nothing is lost."""
