from typing import Annotated

from typer import Option


def cache(clear: Annotated[bool, Option("--clear", help="Empty it.")] = False) -> None:
    """Show where the models' outputs are cached and how much there is, or clear them."""
    from whyood.extraction.cache import cache_limit, cache_path, cached_entries, clear_cache

    if clear:
        clear_cache()
    size = cache_path().stat().st_size if cache_path().exists() else 0
    print(
        f"{cache_path()}: {cached_entries():,} entries, {size / 1e6:,.0f} MB of at most {cache_limit() / 1e6:,.0f} MB"
    )
