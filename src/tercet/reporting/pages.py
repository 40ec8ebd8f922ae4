"""Writing a self-contained page. Everything from a user is escaped, and every picture and clip is inside the file."""

import base64
import io
from pathlib import Path

import jinja2
from PIL import Image

from tercet.errors import TercetError
from tercet.media.writing import MARK
from tercet.runtime.storage import atomic

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("tercet.reporting"),
    autoescape=jinja2.select_autoescape(["html"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def inline(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def inline_picture(image: Image.Image) -> str:
    image.save(buffer := io.BytesIO(), "JPEG", quality=80)
    return inline(buffer.getvalue(), "image/jpeg")


def check_replaceable(path: Path) -> None:
    if path.exists():
        with path.open("rb") as file:
            if MARK.encode() not in file.read(400):
                raise TercetError(f"{path} exists, and was not made by Tercet. Give it another name.")


def write_page(path: Path, template: str, **values: object) -> None:
    check_replaceable(path)
    with atomic(path) as scratch:  # file names need not be valid UTF-8
        scratch.write_text(TEMPLATES.get_template(template).render(mark=MARK, **values), "utf-8", errors="replace")
