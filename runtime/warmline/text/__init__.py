"""Text as a model meets it."""
