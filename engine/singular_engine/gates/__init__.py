"""What a run of the gate showed, and which files decide it."""
