"""Every command, from the shell and as its function, on small and large inputs, with the shell's peak memory.

The shell's time includes starting Python and PyTorch. Each of the two has a cache and outputs of its own. Few of these
have a peer, so the baseline is FFmpeg or Pillow decoding the whole input once, on every core. Arguments name commands.
"""

import functools
import json
import multiprocessing
import os
import sys
import time
from pathlib import Path

import av
import torch
from common import DATA, SHARED, TERCET, WORK, measure
from inputs import made
from PIL import Image
from serving import INDEX, write_index

import tercet
from tercet.catalog.folders import is_media
from tercet.media.still import is_still
from tercet.runtime.pool import cores

MSVD, PICTURES, WEIGHTS = DATA / "video/msvd", DATA / "image/imagenette-128/train", WORK / "video.pth"
FEW, MANY, PHOTOS, HEVC = map(made, ("copies-100", "copies-1000", "photos", "1080p-hevc"))
HD, BRIEF = min(HEVC.iterdir()), {"size": "tiny", "steps": 10}
CAPTIONER = {"protocol": "caption", "out": "words", "control": False, "set": "train.steps=20"}
SEARCH = {"out": "policy.json", "size": "tiny", "folds": 1, "trials": 10, "set": "train.steps=20"}

# A title, the function, its positional arguments and its options. Relative paths are in the working folder.
CASES = [
    ("100 clips", "check", [FEW], {}),
    ("1,000 clips", "check", [MANY], {}),
    ("100 clips, for duplicates", "check", [FEW], {"duplicates": FEW}),
    ("100 clips", "pack", [FEW], {"size": "tiny"}),
    ("1,000 clips", "pack", [MANY], {"size": "tiny"}),
    ("100 clips, 10 steps", "pretrain", [FEW], {"out": "run", **BRIEF}),
    ("4 clips in 1080p HEVC, 10 steps", "pretrain", [HEVC], {"out": "hevc", **BRIEF}),
    ("12 photos of 12 MP, 10 steps", "pretrain", [PHOTOS], {"out": "photos", **BRIEF}),
    ("100 clips, k-NN", "evaluate", ["run", FEW], {}),
    ("1,000 clips, k-NN", "evaluate", ["run", MANY], {}),
    ("100 clips, SVM", "evaluate", ["run", FEW], {"protocol": "svm", "out": "probe", "control": False}),
    ("52 clips, a captioner of 20 steps", "evaluate", ["run", MSVD], CAPTIONER),
    ("100 clips", "embed", ["run", FEW], {"out": "few.parquet"}),
    ("1,000 clips", "embed", ["run", MANY], {"out": "many.parquet"}),
    ("one hour, by 10 s", "embed", ["run", made("hours-1")], {"out": "long.parquet", "window": 10}),
    ("12 photos of 12 MP", "embed", ["photos", PHOTOS], {"out": "photos.parquet"}),
    ("by a 1080p clip", "search", ["long.parquet", HD], {}),
    ("one hour, from one example", "events", ["long.parquet"], {"examples": WORK / "hour.csv"}),
    ("100,000 rows, from one example", "events", [INDEX], {"examples": WORK / "large.csv", "top": 100}),
    ("one hour", "cluster", ["long.parquet"], {}),
    ("100,000 rows", "cluster", [INDEX], {}),
    ("100 clips", "tag", ["probe", FEW], {}),
    ("4 clips in 1080p HEVC", "tag", ["probe", HEVC], {}),
    ("52 clips", "caption", ["words", MSVD], {}),
    ("a 1080p clip", "explain", ["run", HD], {"out": "heat.png"}),
    ("a 1080p clip", "preview", [HD], {"out": "views.png"}),
    ("one run", "report", ["run"], {}),
    ("two encoders", "export", ["run"], {"out": "onnx"}),
    ("the video backbone", "import_weights", [], {"video": WEIGHTS, "out": "imported"}),
    ("Imagenette, 20 steps and 10 trials", "find_policy", [PICTURES], SEARCH),
    ("100 clips, 2 runs of 10 steps", "study", ["crisscross-per-frame", FEW], {"out": "study", **BRIEF}),
    ("what all these left", "cache", [], {}),
    ("6 s of training", "demo", [], {"minutes": 0.1}),
]


def decode(path: Path) -> None:
    if is_still(path):
        Image.open(path).load()
        return
    with av.open(path) as file:
        for stream in file.streams:
            stream.codec_context.thread_count = 1
        for _ in file.decode(*file.streams.video, *file.streams.audio):
            pass


@functools.cache
def baseline(*given: Path) -> str:
    inputs = [path for each in given for path in (each, *each.rglob("*"))]
    began = time.perf_counter()
    with multiprocessing.Pool(cores()) as pool:
        decoded = pool.map(decode, [path for path in inputs if is_media(path.name)], 1)
    return f"{time.perf_counter() - began:.1f}" if decoded else ""


def enter(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    os.chdir(folder)
    os.environ["TERCET_CACHE"] = str(folder / "cache")


if __name__ == "__main__":
    layout = json.loads((SHARED / "specs/crisscross-weight-layout.json").read_bytes())["video"]
    torch.save({name: torch.ones(shape) for name, shape in layout.items()}, WEIGHTS)
    write_index(100_000)
    for name, path in (("hour", "long.mp4"), ("large", "000001")):
        (WORK / f"{name}.csv").write_text(f"path,start,end,label\n{path},10,12,it\n")
    for command in ([*TERCET, "--help"], [sys.executable, "-c", "import torch"]):
        print(f"`{command[-1]}`: {min(measure(*command)[0] for _ in range(3)):.2f} s")
    print("\n| Command | Input | Shell (s) | Function (s) | Decoding alone (s) | Peak MB |\n|---|---|---|---|---|---|")
    for title, name, arguments, options in (case for case in CASES if case[1] in sys.argv[1:] or len(sys.argv) == 1):
        enter(WORK / "shell")
        flags = [f"--no-{key}" if value is False else f"--{key}={value}" for key, value in options.items()]
        command = name.removesuffix("_weights").replace("_", "-")
        seconds, peak = measure(*TERCET, command, *arguments, *flags)
        enter(WORK / "function")
        function, began = getattr(tercet, name), time.perf_counter()
        function(*arguments, **options)
        own, paths = time.perf_counter() - began, [each for each in arguments if isinstance(each, Path)]
        figures = f"{seconds:.1f} | {own:.1f} | {baseline(*paths)} | {peak:.0f}"
        print(f"| `{command}` | {title} | {figures} |", flush=True)
