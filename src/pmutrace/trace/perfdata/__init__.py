"""perf.data, as a format of the trace model."""
