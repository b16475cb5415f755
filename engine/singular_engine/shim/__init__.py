"""The detached process that runs an attempt's commands. Standard library only; it never opens the database."""
