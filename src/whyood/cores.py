"""How many cores this process may use."""

from functools import cache


@cache
def count_cores() -> int:
    """Count the cores that the process's affinity, and a container's CPU quota, allow."""
    from joblib import cpu_count

    return int(cpu_count())
