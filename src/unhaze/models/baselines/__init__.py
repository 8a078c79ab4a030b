"""Classical methods, which have no weights."""
