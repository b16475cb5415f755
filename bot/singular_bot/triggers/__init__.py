"""What each event on GitHub asks of the engine, one policy a file."""
