"""Traces in Perfetto's own format."""
