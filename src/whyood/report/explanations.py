"""One image's explanation, or a monitor's description, as a page, a picture or data."""

import json
from pathlib import Path
from typing import Any

from PIL.PngImagePlugin import PngInfo

from whyood.errors import UsageError
from whyood.io.atomic import StrPath, atomic_write
from whyood.report.html import format_p_value, render, write_page
from whyood.report.layout import lay_out, lay_out_description
from whyood.report.sections import Section, TileRow
from whyood.results.explanation import Explanation

SUFFIXES = (".html", ".png", ".json")


def get_explanation_format(path: StrPath) -> str:
    """Return the suffix that decides the format, or raise UsageError."""
    if (suffix := Path(path).suffix.lower()) not in SUFFIXES:
        raise UsageError(f"can't write an explanation as {path}: end its name in {', '.join(SUFFIXES)}")
    return suffix


def render_explanation(subject: Any) -> str:
    """Make the page of an `Explanation` or a `Description`."""
    if isinstance(subject, Explanation):
        return render("explanation.html", drawn=lay_out(subject))
    return render("description.html", facts=subject.facts, sections=lay_out_description(subject))


def save_explanation(subject: Any, path: StrPath) -> None:
    """Write an `Explanation` or a `Description`, in the format of the file's suffix."""
    suffix = get_explanation_format(path)
    if suffix == ".png":
        from whyood.report.png import draw_sections

        with atomic_write(path) as stream:
            notes = PngInfo()
            notes.add_text("Software", "whyood")  # by which a later command knows that it may replace the file
            draw_sections(_list_sections(subject)).save(stream, "PNG", pnginfo=notes)
    else:
        write_page(
            render_explanation(subject) if suffix == ".html" else json.dumps(subject.to_dict(), ensure_ascii=False),
            path,
        )


def _list_sections(subject: Any) -> list[tuple[Section, str]]:
    if not isinstance(subject, Explanation):
        facts = Section("What this monitor has learned", repr(subject))
        return [(section, "") for section in (facts, *lay_out_description(subject))]
    drawn = lay_out(subject)
    beyond = f", {subject.beyond}" if subject.beyond else ""
    verdict = f"{subject.verdict.capitalize()} (p-value {format_p_value(subject.p_value)}{beyond})"
    text = f"{verdict}: {subject.reason}." if subject.reason else f"{verdict}."
    return [
        (Section(subject.path, text, [TileRow([drawn.subject])] if drawn.subject else [], 320), ""),
        *drawn.sections,
    ]
