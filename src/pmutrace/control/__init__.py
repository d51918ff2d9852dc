"""The settings and the files that a session shares with the recorders of each domain."""
