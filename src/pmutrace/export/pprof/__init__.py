"""The profile format of pprof."""
