"""What pictures of every format share: a limit, orientation, transparency and colour profiles."""

import functools
import io

from PIL import Image, ImageCms

MAX_PIXELS = 150_000_000
TOO_LARGE = f"it is past the limit of {MAX_PIXELS // 10**6} megapixels"
TURNS = {  # by EXIF's orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
SIDEWAYS = [TURNS[orientation] for orientation in (5, 6, 7, 8)]


@functools.lru_cache(maxsize=32)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB itself, and for a profile that is damaged or does not fit, which a viewer ignores too."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        name = (source.profile.profile_description or "").lower()
        if "srgb" in name and "linear" not in name and "g10" not in name:
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except OSError, ImageCms.PyCMSError:
        return None


def profile_transform(image: Image.Image) -> ImageCms.ImageCmsTransform | None:
    profile = image.info.get("icc_profile")
    return _transform(profile, "CMYK" if image.mode == "CMYK" else "RGB") if isinstance(profile, bytes) else None


def in_srgb(image: Image.Image) -> Image.Image:
    """As 8-bit RGB, on white where it is transparent."""
    transform = profile_transform(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    if image.mode != "RGB" and not (transform and image.mode == "CMYK"):
        image = image.convert("RGB")
    return transform.apply(image) if transform else image
