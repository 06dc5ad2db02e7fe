"""Handing a task to a sub-agent: a brief, a ticket, and one result back."""
