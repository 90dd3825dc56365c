"""The one-way mirror of sweeps and models into MLflow."""
