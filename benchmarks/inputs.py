"""Inputs that nothing was tuned for, made once from the sample data with the ffmpeg command."""

import os
import subprocess
import tempfile
from pathlib import Path

from common import DATA
from PIL import Image

FOLDER = Path(tempfile.gettempdir()) / "tercet-benchmark-inputs"
_SOURCES = sorted((DATA / "video/originals/kinetics400").rglob("*.mp4"))[1:5]
_CODECS = {
    "720p": "-vf scale=1280:720 -c:v libx264 -preset superfast -g 250",
    "short-gops": "-vf scale=1280:720 -c:v libx264 -preset superfast -g 30",
    "1080p-hevc": "-vf scale=1920:1080 -c:v libx265 -preset ultrafast -x265-params log-level=error",
}
# A film is these scenes one after another, five times over. Its keyframes take no notice of the cuts.
SCENES = [
    min(folder.iterdir()) for folder in sorted((DATA / "video/originals/kinetics400").iterdir()) if folder.is_dir()
]
SCENE_SECONDS = 7
_FILMS = {"film-720p": (720, 250), "film-1080p": (1080, 60)}  # frames between keyframes: x264's default, and a camera's


def ffmpeg(*arguments: object) -> None:
    subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments)], check=True)


def made(name: str) -> Path:
    """720p (long GOPs), short-gops (as phones make them), 1080p-hevc, film-720p, film-1080p, hours-N,
    photos (12 megapixels), or copies-N and seconds-N (of UCF101's clips).
    """
    if (folder := FOLDER / name).is_dir():
        return folder
    (scratch := FOLDER / f".{name}").mkdir(parents=True, exist_ok=True)
    kind, _, number = name.partition("-")
    if name in _CODECS:
        for source in _SOURCES:
            ffmpeg("-i", source, "-t", 8, *_CODECS[name].split(), "-c:a", "copy", scratch / source.name)
            if name == "short-gops":  # and four times as long
                once = (scratch / source.name).rename(scratch / "once.mp4")
                ffmpeg("-stream_loop", 3, "-i", once, "-c", "copy", scratch / source.name)
                once.unlink()
    elif name in _FILMS:
        height, gop = _FILMS[name]
        sources = [argument for scene in SCENES for argument in ("-t", SCENE_SECONDS, "-i", scene)]
        sized = [f"[{n}:v]fps=30,scale={height * 16 // 9}:{height},setsar=1[v{n}];" for n in range(len(SCENES))]
        joined = "".join([*sized, *(f"[v{n}]" for n in range(len(SCENES))), f"concat=n={len(SCENES)}"])
        coding = f"-c:v libx264 -preset superfast -g {gop} -sc_threshold 0".split()
        ffmpeg(*sources, "-filter_complex", joined, *coding, FOLDER / "once.mp4")
        ffmpeg("-stream_loop", 4, "-i", FOLDER / "once.mp4", "-c", "copy", scratch / "film.mp4")
    elif kind == "hours":
        clip = min((DATA / "video/ucf101/train/BandMarching").iterdir())
        ffmpeg("-stream_loop", -1, "-i", clip, "-t", 3600 * float(number), "-c", "copy", scratch / "long.mp4")
    elif kind == "photos":
        for source in sorted((DATA / "image/imagenet-fullsize").rglob("*.*"))[:12]:
            Image.open(source).convert("RGB").resize((4000, 3000)).save(scratch / f"{source.stem}.jpg", quality=92)
    else:
        clips = sorted((DATA / "video/ucf101/train").rglob("*.mp4"))
        if kind == "seconds":  # each file's first second alone
            for place, clip in enumerate(clips := clips[::100]):
                clips[place] = FOLDER / clip.parent.name / clip.name
                clips[place].parent.mkdir(exist_ok=True)
                ffmpeg("-i", clip, "-t", 1, "-c", "copy", clips[place])
        for count in range(int(number)):  # each with padding of its own, so that none is an exact copy
            clip = clips[count * 11 % len(clips)]
            (target := scratch / clip.parent.name / f"{count}.mp4").parent.mkdir(exist_ok=True)
            target.write_bytes(clip.read_bytes() + (16).to_bytes(4) + b"free" + os.urandom(8))
    return scratch.rename(folder)
