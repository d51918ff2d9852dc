"""Stacks for the recorders: from what was captured of a thread to a `callchain` whose words have names."""
