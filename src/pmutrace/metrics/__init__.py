"""Metrics: formulas over counters, as vendors publish them or users write them."""
