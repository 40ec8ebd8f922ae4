"""Which files are taken for media. How one is read is decided by its content."""

import os
from pathlib import Path

_PICTURES = "jpg jpeg jpe jfif png apng webp bmp gif tif tiff avif heic heif hif jxl jp2 j2k tga ppm pgm pbm pnm"
_VIDEOS = (
    "mp4 m4v mov qt 3gp 3gpp 3g2 lrv insv mkv webm avi divx ts mts m2ts m2t mod tod vro mpg mpeg mpe m1v m2v vob "
    "flv f4v wmv asf wtv ogv ogm rm rmvb mxf dv dif y4m ivf nut dav h264 264 h265 265 hevc mjpeg mjpg"
)
_SOUNDS = (
    "wav wave bwf rf64 w64 aif aiff aifc au snd caf flac mp3 mp2 mpga m4a m4b m4r 3ga mka weba aac ac3 eac3 dts "
    "ogg oga opus spx wma amr ape wv sph voc gsm"
)
_PICTURE_ENDINGS, _SOUND_ENDINGS = (tuple(f".{name}" for name in names.split()) for names in (_PICTURES, _SOUNDS))
SUFFIXES = frozenset({*_PICTURE_ENDINGS, *_SOUND_ENDINGS, *(f".{name}" for name in _VIDEOS.split())})


def is_still(path: Path | str) -> bool:
    return os.fspath(path).lower().endswith(_PICTURE_ENDINGS)


def is_sound(path: str) -> bool:
    return path.lower().endswith(_SOUND_ENDINGS)
