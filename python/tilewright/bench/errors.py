class BenchError(Exception):
    """The benchmark cannot go on, for a reason that its message gives in full."""
