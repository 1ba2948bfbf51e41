"""Rendering a template into one self-contained page."""

import base64
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from rtdefect.data.frames import scaled
from rtdefect.data.pictures import Pixels, encode_picture
from rtdefect.files import write_atomically
from rtdefect.text import printable

_THUMBNAIL_PX = 200


def write_page(path: Path, template: str, **values: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": "{:.1%}".format, "inline": _inline}
    write_atomically(path, environment.get_template(template).render(values).encode())


def _inline(pixels: Pixels) -> str:
    """A thumbnail as a data address."""
    scale = min(_THUMBNAIL_PX / (pixels.shape[0] * pixels.shape[1]) ** 0.5, 1)
    small = scaled(pixels, scale)
    return f"data:image/jpeg;base64,{base64.b64encode(encode_picture(small, '.jpg', 85)).decode()}"
