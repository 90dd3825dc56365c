"""The benchmark of docs/search.md: searches, replayed on recorded fine-tunes."""
