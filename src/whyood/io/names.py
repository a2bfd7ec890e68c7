"""The order in which people number their files."""

import re


def split_numbers(name: str) -> list[str | int]:
    """Make the key of natural order, which ignores case and puts `a2` before `a10`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d{1,18})", name.lower()))]
