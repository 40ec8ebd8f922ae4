"""Recall and precision of the search by content: on real originals, on re-encoded, rescaled, trimmed copies, and on
footage from fixed cameras, where different recordings look nearly alike.
"""

import random
import shutil
import tempfile
from pathlib import Path

from common import DATA
from inputs import ffmpeg

import tercet

VIDEO, rng = DATA / "video", random.Random(1)
MOVING = ("ucf101/val", "kinetics400", "arid", "msvd", "weizmann")


def copy_of(path: Path, target: Path) -> None:
    length = len(tercet.read_clip(path, fps=4).frames) / 4
    picture = f"fps={rng.choice([15, 24, 30])},scale=-2:{rng.choice([72, 96, 180])}"
    trim = ("-ss", rng.uniform(0, 0.3) * length, "-t", rng.uniform(0.5, 0.7) * length)
    ffmpeg("-i", path, *trim, "-an", "-vf", picture, "-crf", rng.choice([23, 28, 32]), target)


def report(title: str, queries: Path, gallery: Path, sources: list[Path | None]) -> set[int]:
    """Query number N is a copy of `sources[N]`, or of nothing. Returns those that were found."""
    found, wrong = set(), []
    for pair in tercet.check(queries, duplicates=gallery)["duplicates"]:
        number, other = int(Path(pair["path"]).stem), gallery / pair["other"]
        source = sources[number]
        if other == source:
            found.add(number)
        elif not (source and other.name.startswith("v_") and other.name[:-8] == source.name[:-8]):
            wrong.append((source and source.name, other.name))
    missed = [path.name for number, path in enumerate(sources) if path and number not in found]
    recall, precision = len(found) / (len(found) + len(missed)), len(found) / (len(found) + len(wrong))
    print(f"{title}: recall {recall:.3f}, precision {precision:.3f}.\n  Missed: {missed}\n  Wrong: {wrong}")
    return found


def everyday(queries: Path, gallery: Path) -> None:
    for name in MOVING:
        shutil.copytree(VIDEO / name, gallery / name)
    files = sorted(gallery.rglob("*.mp4"))
    by_name = {file.stem: file for file in reversed(files) if "arid" not in file.parts or "train" in file.parts}
    originals = sorted(path for path in (VIDEO / "originals").rglob("*.*") if path.suffix != ".tsv")
    for number, path in enumerate(originals):  # under names that give nothing away
        shutil.copy(path, queries / f"{number}{path.suffix}")
    real, copied = [by_name.get(path.stem) for path in originals], rng.sample(files, 100)
    for number, path in enumerate(copied, len(real)):
        copy_of(path, queries / f"{number}.mp4")
    found = report(f"{len(files)} everyday clips", queries, gallery, [*real, *copied])
    print(f"  Real originals: {sum(number < len(real) for number in found)} of {sum(map(bool, real))}.")


def fixed_camera(queries: Path, gallery: Path) -> None:
    """Speakers who sit still and say single words. Half of the clips are the gallery, the other half is new to it."""
    clips = sorted((VIDEO / "lips").rglob("*.mp4"))
    rng.shuffle(clips)
    known, new = clips[: len(clips) // 2], clips[len(clips) // 2 :]
    files = [Path(shutil.copy(path, gallery / f"{number}.mp4")) for number, path in enumerate(known)]
    for number, path in enumerate(new):
        shutil.copy(path, queries / f"{number}.mp4")
    copied = rng.sample(files, 50)
    for number, path in enumerate(copied, len(new)):
        ffmpeg("-i", path, "-an", "-crf", rng.choice([23, 28]), queries / f"{number}.mp4")
    report(f"{len(files)} clips of fixed cameras", queries, gallery, [None] * len(new) + [*copied])


if __name__ == "__main__":
    for part in (everyday, fixed_camera):
        with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
            part(Path(one), Path(other))
