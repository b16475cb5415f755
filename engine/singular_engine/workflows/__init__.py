"""GitHub Actions workflows, translated into jobs that this host can run. Nothing here does any I/O."""
