"""The database: the only truth about runs."""
