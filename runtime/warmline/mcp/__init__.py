"""The Model Context Protocol, in both eras and for both sides."""
