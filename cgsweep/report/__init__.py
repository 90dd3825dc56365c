"""Tables, statistics and plots of finished sweeps."""
