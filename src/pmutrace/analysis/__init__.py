"""Deltas and roll-ups of a trace's cumulative counters."""
