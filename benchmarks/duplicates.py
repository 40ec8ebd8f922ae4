"""Recall and precision of the search by content: on real originals, and on re-encoded, rescaled, trimmed copies."""

import random
import shutil
import tempfile
from pathlib import Path

from common import DATA
from inputs import ffmpeg

import tercet

VIDEO, rng = DATA / "video", random.Random(1)
SETS = ("ucf101/val", "kinetics400", "arid", "msvd", "weizmann")

with tempfile.TemporaryDirectory() as place:
    gallery, queries = Path(place) / "gallery", Path(place) / "queries"
    queries.mkdir()
    for name in SETS:
        shutil.copytree(VIDEO / name, gallery / name)
    files, sources = sorted(gallery.rglob("*.mp4")), []
    # The queries get names that give nothing away.
    for path in sorted(path for path in (VIDEO / "originals").rglob("*.*") if path.suffix != ".tsv"):
        shutil.copy(path, queries / f"{len(sources)}{path.suffix}")
        sources.append(
            next((f for f in files if f.stem == path.stem and ("arid" not in f.parts or "train" in f.parts)), None)
        )
    real = sum(map(bool, sources))
    for path in rng.sample(files, 100):
        length = len(tercet.read_clip(path, fps=4).frames) / 4
        picture = f"fps={rng.choice([15, 24, 30])},scale=-2:{rng.choice([72, 96, 180])}"
        trim = ("-ss", rng.uniform(0, 0.3) * length, "-t", rng.uniform(0.5, 0.7) * length)
        ffmpeg(
            "-i", path, *trim, "-an", "-vf", picture, "-crf", rng.choice([23, 28, 32]), queries / f"{len(sources)}.mp4"
        )
        sources.append(path)
    found, wrong = set(), []
    for pair in tercet.check(queries, duplicates=gallery)["duplicates"]:
        number, other = int(Path(pair["path"]).stem), gallery / pair["other"]
        if other == sources[number]:
            found.add(number)
        elif not (sources[number] and other.name.startswith("v_") and other.name[:-8] == sources[number].name[:-8]):
            wrong.append((sources[number] and str(sources[number].relative_to(gallery)), pair["other"]))
    missed = [str(path.relative_to(gallery)) for number, path in enumerate(sources) if path and number not in found]
    print(f"Among {len(files)} files: {sum(number < len(sources) - 100 for number in found)} of {real} originals.")
    print(f"Recall {len(found) / (real + 100):.3f}, precision {len(found) / (len(found) + len(wrong)):.3f}.")
    print(f"Missed: {missed}\nWrong: {wrong}")
