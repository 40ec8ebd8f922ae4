"""Writing a self-contained page. Everything from a user is escaped, and every picture and clip is inside the file."""

import base64
import io

import jinja2
from PIL import Image

from tercet.runtime.outputs import Output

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


def write_page(page: Output, template: str, **values: object) -> None:
    page.write_text(TEMPLATES.get_template(template).render(**values))
