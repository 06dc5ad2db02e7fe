"""What a session holds: its messages in any provider's format, and its state."""
