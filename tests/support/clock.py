from contextlib import contextmanager


@contextmanager
def backdated(github, seconds):
    """What is done inside was done that long ago, and its delivery comes only now."""
    with github.lock:
        github.clock_skew -= seconds
        try:
            yield
        finally:
            github.clock_skew += seconds
