"""Names for addresses, and addresses for names."""
