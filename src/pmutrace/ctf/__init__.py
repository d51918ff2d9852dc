"""The Common Trace Format, version 1.8."""
