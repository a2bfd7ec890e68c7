"""The `cache` command."""

from typing import Annotated

from typer import Option

from whyood.cli.messages import print_result


def cache(clear: Annotated[bool, Option("--clear", help="Empty it.")] = False) -> None:
    """Show where the models' outputs are cached and how much there is, or clear them and the converted models."""
    from whyood.extraction.cache import clear_cache, count_entries, get_cache_limit, get_cache_path
    from whyood.models.converted_files import clear_converted, get_converted_folder, list_converted

    if clear:
        clear_cache()
        clear_converted()
    size = get_cache_path().stat().st_size if get_cache_path().exists() else 0
    used = f"{size / 1e6:,.0f} MB of at most {get_cache_limit() / 1e6:,.0f} MB"
    print_result(f"{get_cache_path()}: {count_entries():,} entries, {used}")
    sizes = [file.stat().st_size for file in list_converted()]
    print_result(f"{get_converted_folder()}: {len(sizes):,} converted, {sum(sizes) / 1e6:,.0f} MB")
