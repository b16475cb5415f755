"""Turns a failure in remote CI into what a run needs: the evidence, and the commands that reproduce it."""
