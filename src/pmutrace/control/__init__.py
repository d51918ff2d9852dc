"""What a session asks of each domain."""
