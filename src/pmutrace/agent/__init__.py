"""The user domain: tracing from inside a Python program."""
