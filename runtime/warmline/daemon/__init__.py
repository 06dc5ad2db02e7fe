"""The process: its lock, its log, its signals, and the root that puts all the parts together."""
