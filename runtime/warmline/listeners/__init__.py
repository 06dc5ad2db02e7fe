"""The doors into the daemon."""
