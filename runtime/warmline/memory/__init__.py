"""Long-term memory: facts in the store, and recall over them and the messages of sessions."""
