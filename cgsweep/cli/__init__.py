"""The command line. Commands import inside their bodies, so that start-up stays fast."""
