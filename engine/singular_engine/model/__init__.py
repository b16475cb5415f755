"""Frozen types and documents. Nothing here does I/O."""
