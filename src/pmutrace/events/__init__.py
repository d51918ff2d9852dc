"""Resolve a parsed event spec to the fields of ``perf_event_attr``."""
