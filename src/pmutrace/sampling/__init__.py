"""Sampled events, through perf rings, which need no privilege for one's own command."""
