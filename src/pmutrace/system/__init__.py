"""What the running machine offers."""
