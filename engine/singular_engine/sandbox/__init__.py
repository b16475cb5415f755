"""What a confined command is given: toolchains, and the program that runs a CI job's steps."""
