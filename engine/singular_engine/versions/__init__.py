"""Installed versions of Singular, and the pins that choose among them. Installing needs only the standard library."""
