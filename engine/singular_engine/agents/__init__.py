"""Coding agents: which one to use, how to start its turn, and what came of it."""
