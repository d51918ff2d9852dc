"""Open counters in the kernel, read them, and say how far each count can be trusted."""
