YOUNG_OBJECTS = 50_000
"""For `gc.set_threshold` in our own programs. At Python's 700, a fifth of their start goes on collecting nothing."""
