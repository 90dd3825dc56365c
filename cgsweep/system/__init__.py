"""Files, processes, threads, shared storage and plug-in discovery. Nothing here imports torch."""
