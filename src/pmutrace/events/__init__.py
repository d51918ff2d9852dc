"""From an event spec's tree to ``perf_event_attr``."""
