"""Groups of sweeps: comparisons of methods, and reproductions of the papers' tables."""
