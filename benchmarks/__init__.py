"""Benchmarks. `python -m benchmarks` runs those of docs/performance.md."""
