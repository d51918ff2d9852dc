"""Read perf.data files as traces."""
