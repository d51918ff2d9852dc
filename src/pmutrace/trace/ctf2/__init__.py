"""CTF 2, whose metadata is a sequence of JSON objects."""
