"""The one path of every call: look up, validate, memo, pool."""
