"""Parse specs, filters and patterns, without I/O."""
