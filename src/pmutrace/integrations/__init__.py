"""Spans for web servers, and counters for OpenTelemetry. The modules without an underscore are public."""
