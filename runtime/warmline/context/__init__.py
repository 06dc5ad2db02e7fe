"""What a model sees of a session: the view, compaction, assembly, and why something was not there."""
