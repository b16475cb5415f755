"""What Singular knows of each language and its tools."""
