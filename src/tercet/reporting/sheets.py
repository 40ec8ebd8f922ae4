"""Pictures that commands write: contact sheets, and frames under a heat map."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from tercet.loading.loader import Batch
from tercet.recipes.settings import Recipe
from tercet.runtime.outputs import Output

SUFFIXES = (".png", ".jpg", ".jpeg")
_GAP, _FRAMES_SHOWN, _LEAST_HEIGHT, _TITLE = 6, 4, 96, 22


def save(image: Image.Image, output: Output) -> None:
    with output.writing() as scratch:
        image.save(scratch, Image.registered_extensions()[output.path.suffix.lower()])


def _grey(x: Tensor) -> Tensor:
    """Spectrograms [..., 1, mels, frames] as RGB in 0..1, with low notes at the bottom."""
    low, high = x.aminmax()
    return ((x - low) / (high - low + 1e-9)).flip(-2).repeat_interleave(3, -3)


def _images(x: Tensor) -> list[Image.Image]:
    return [Image.fromarray(each) for each in (x.cpu().clamp(0, 1) * 255).round().byte().permute(0, 2, 3, 1).numpy()]


def spectrograms(x: Tensor, height: int) -> list[Image.Image]:
    return [image.resize((height * 4 // 3, height)) for image in _images(_grey(x))]


def views_of(recipe: Recipe, batch: Batch) -> list[Tensor]:
    """Each of a training batch's views as [B, 3, H, W] in 0..1, with some of a clip's frames side by side."""
    views = []
    if picture := recipe.picture:
        mean, std = (torch.tensor(values).view(3, 1, 1, 1) for values in (picture.mean, picture.std))
        step = -(-picture.frames // _FRAMES_SHOWN)
        for clips in [*batch["video"], *batch.get("local", ())]:
            views.append(torch.cat((clips * std + mean)[:, :, ::step].unbind(2), 3))
    return views + [view for name in ("audio", "local_audio") if name in batch for view in _grey(batch[name])]


def contact_sheet(views: list[Tensor]) -> Image.Image:
    """A column for each view. Small ones are enlarged by a whole factor."""
    tallest = max(view.shape[2] for view in views)
    zoom = -(-_LEAST_HEIGHT // tallest)
    width, pitch = sum(view.shape[3] * zoom + _GAP for view in views) + _GAP, tallest * zoom + _GAP
    sheet, left = Image.new("RGB", (width, pitch * len(views[0]) + _GAP), "white"), _GAP
    for view in views:
        for row, image in enumerate(_images(view)):
            sheet.paste(
                image.resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST),
                (left, _GAP + row * pitch),
            )
        left += view.shape[3] * zoom + _GAP
    return sheet


def overlay(frame: Image.Image, heat: Tensor) -> Image.Image:
    """`heat` is [h, w] in 0..1. The frame is dimmed and greyed where it is cold."""
    from matplotlib import colormaps  # which takes a while to import

    values = np.asarray(Image.fromarray(heat.numpy()).resize(frame.size, Image.Resampling.BICUBIC)).clip(0, 1)
    colours = Image.fromarray(colormaps["inferno"](values, bytes=True)[..., :3])
    return Image.blend(frame.convert("L").convert("RGB"), colours, 0.55)


def titled_rows(rows: Sequence[tuple[str | Sequence[str], Sequence[Image.Image]]]) -> Image.Image:
    """Rows of pictures of one size, under a title, or a title each. The sheet's sides are even."""
    (width, height), count = rows[0][1][0].size, len(rows[0][1])
    sheet = Image.new("RGB", (count * (width + _GAP) + _GAP, len(rows) * (height + _TITLE) + _GAP), "white")
    for number, (title, images) in enumerate(rows):
        top = number * (height + _TITLE)
        for place, image in enumerate(images):
            sheet.paste(image, (_GAP + place * (width + _GAP), top + _TITLE))
        for place, text in enumerate([title] if isinstance(title, str) else title):
            plain = " ".join(text.encode(errors="replace").decode().split())
            ImageDraw.Draw(sheet).text(
                (_GAP + place * (width + _GAP), top + 4), plain, "black", ImageFont.load_default(13)
            )
    return sheet
