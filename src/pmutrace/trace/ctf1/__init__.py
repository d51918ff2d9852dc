"""CTF 1.8: its metadata language, read and written."""
