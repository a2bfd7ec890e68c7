"""The `key=value,key=value` text in which settings are typed."""

from collections.abc import Collection

from whyood.errors import UsageError


def parse_settings(text: str, known: Collection[str], owner: str) -> dict[str, str]:
    """Split `text` into settings of `owner`, refusing unknown and repeated keys."""
    settings: dict[str, str] = {}
    for item in filter(str.strip, text.split(",")):
        key, equals, value = (part.strip() for part in item.partition("="))
        key = key.lower().replace("-", "_")
        if not equals:
            raise UsageError(f"{owner}: write settings as key=value, separated by commas, not {item!r}")
        if key not in known:
            raise UsageError(f"{owner} has no setting {key!r}; it has {', '.join(known) or 'none'}")
        if key in settings:
            raise UsageError(f"{owner}: {key} is set twice")
        settings[key] = value
    return settings
