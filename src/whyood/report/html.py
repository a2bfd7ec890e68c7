"""What all pages share: the templates, and pictures and plots made part of the one file."""

import base64
import io
from functools import cache
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from PIL import Image

from whyood.io.atomic import StrPath, atomic_write
from whyood.results.summary import format_count, format_percent

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLOURS = {"plain": "#56616e", "good": "#1b7a4b", "bad": "#c2391b", "normal": "#8fa6bf", "ink": "#1c2530"}


def render(template: str, **values: Any) -> str:
    """Fill a template. Whatever isn't `Markup` is escaped, so that users' text stays text."""
    return _make_environment().get_template(template).render(**values)


def write_page(page: str, path: StrPath) -> None:
    """Write a page to a file, atomically."""
    with atomic_write(path) as stream:
        stream.write(page.encode(errors="backslashreplace"))


def wrap_in_frame(page: str, height: int = 640) -> str:
    """A page for a notebook, in a frame that keeps the two styles apart."""
    frame = Markup('<iframe sandbox srcdoc="{}" style="width:100%;height:{}px;border:0"></iframe>')
    return str(frame.format(page, height))


def embed_plot(figure: Figure, description: str = "") -> Markup:
    """A matplotlib figure as an image element."""
    drawn = io.BytesIO()
    figure.savefig(drawn, format="svg", bbox_inches="tight", metadata={"Date": None})
    return Markup('<img class="plot" src="{}" alt="{}">').format(
        _make_data_url("svg+xml", drawn.getvalue()), description
    )


def encode_picture(image: Image.Image) -> str:
    """A data address: JPEG for a photograph, and PNG for a tiny image or a drawing."""
    encoded = io.BytesIO()
    drawing = image.getpixel((0, 0)) == (255, 255, 255) and image.getcolors(2048)
    kind = "png" if drawing or max(image.size) <= 64 else "jpeg"
    image.convert("RGB").save(encoded, kind, quality=85)
    return _make_data_url(kind, encoded.getvalue())


def _make_data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def format_p_value(value: float) -> str:
    """Write a p-value with two significant digits, and no exponent."""
    return f"{value:.2g}" if value >= 1e-4 else f"{value:.5f}"


@cache
def _make_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("whyood.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        address=encode_picture, counted=format_count, percent=format_percent, p_value=format_p_value
    )
    environment.globals["colours"] = COLOURS
    return environment
