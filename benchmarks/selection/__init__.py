"""The benchmark of docs/selection.md: how well each way of choosing does on real data."""
