"""The methods, in one table that feeds every listener and the reference page."""
