"""The trace model and its reader."""
