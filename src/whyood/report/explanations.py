"""One image's explanation, or a monitor's description, as a page, a picture or data."""

import json
from pathlib import Path
from typing import Any

from whyood.errors import UsageError
from whyood.io.atomic import StrPath, atomic_write
from whyood.report.html import p_value, render, write_page
from whyood.report.layout import lay_out, lay_out_description
from whyood.report.sections import Row, Section
from whyood.results.explanation import Explanation

SUFFIXES = (".html", ".png", ".json")


def explanation_format(path: StrPath) -> str:
    if (suffix := Path(path).suffix.lower()) not in SUFFIXES:
        raise UsageError(f"can't write an explanation as {path}: end its name in {', '.join(SUFFIXES)}")
    return suffix


def page(subject: Any) -> str:
    """`subject` is an `Explanation` or a `Description`, here and below."""
    if isinstance(subject, Explanation):
        return render("explanation.html", drawn=lay_out(subject))
    return render("description.html", facts=subject.facts, sections=lay_out_description(subject))


def save(subject: Any, path: StrPath) -> None:
    suffix = explanation_format(path)
    if suffix == ".png":
        from whyood.report.png import draw_sheet

        with atomic_write(path) as stream:
            draw_sheet(_sections(subject)).save(stream, "PNG")
    else:
        write_page(page(subject) if suffix == ".html" else json.dumps(subject.to_dict(), ensure_ascii=False), path)


def _sections(subject: Any) -> list[tuple[Section, str]]:
    if not isinstance(subject, Explanation):
        facts = Section("What this monitor has learned", repr(subject))
        return [(section, "") for section in (facts, *lay_out_description(subject))]
    drawn = lay_out(subject)
    verdict = f"{'Unusual' if subject.is_ood else 'Normal'} (p-value {p_value(subject.p_value)})"
    text = f"{verdict}: {subject.reason}." if subject.reason else f"{verdict}."
    return [(Section(subject.path, text, [Row([drawn.subject])] if drawn.subject else [], 320), ""), *drawn.sections]
