"""Big results: stored once behind handles, and pruned for a model to read."""
