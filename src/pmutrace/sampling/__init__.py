"""Record sampled events through perf rings. A user needs no privilege to sample their own command."""
