"""Counters that are open in the kernel."""
