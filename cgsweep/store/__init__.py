"""The SQL database, which is the source of truth about sweeps, and the model store."""
