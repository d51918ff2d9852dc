"""The kernel domain."""
