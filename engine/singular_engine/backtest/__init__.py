"""Replays a repository's own past fixes through the repair loop."""
