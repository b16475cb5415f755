"""The engine's commands. Each imports what it needs when it runs, so that `--help` and `version` are quick."""
