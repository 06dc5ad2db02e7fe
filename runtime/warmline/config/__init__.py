"""From YAML to frozen settings."""
