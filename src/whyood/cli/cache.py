"""The `cache` command."""

from typing import Annotated

from typer import Option

from whyood.cli.messages import print_result


def cache(clear: Annotated[bool, Option("--clear", help="Empty it.")] = False) -> None:
    """Show where the models' outputs are cached and how much there is, or clear them."""
    from whyood.extraction.cache import clear_cache, count_entries, get_cache_limit, get_cache_path

    if clear:
        clear_cache()
    size = get_cache_path().stat().st_size if get_cache_path().exists() else 0
    used = f"{size / 1e6:,.0f} MB of at most {get_cache_limit() / 1e6:,.0f} MB"
    print_result(f"{get_cache_path()}: {count_entries():,} entries, {used}")
