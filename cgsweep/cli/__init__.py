"""The command line. Commands import heavy modules in their bodies, so that start-up is fast."""
