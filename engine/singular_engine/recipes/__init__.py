"""What a repository asks for: its recipes, its configuration and its gate."""
