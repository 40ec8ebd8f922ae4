"""Every command, from the shell and as its function, on small and large inputs, with the shell's peak memory.

The shell's time includes starting Python and PyTorch. Each of the two has a cache and outputs of its own.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

from common import DATA, TERCET, measure
from inputs import made

import tercet

UCF, MSVD = DATA / "video/ucf101/val", DATA / "video/msvd"
CLIP, HD = min((UCF / "Archery").iterdir()), min(made("1080p-hevc").iterdir())
BRIEF = {"size": "tiny", "steps": 10}
FEW = made("copies-100")

# A title, the function, its positional arguments and its options. Relative paths are in the working folder.
CASES = [
    ("100 clips", "check", [FEW], {}),
    ("1,000 clips", "check", [made("copies-1000")], {}),
    ("100 clips, for duplicates", "check", [FEW], {"duplicates": FEW}),
    ("100 clips", "pack", [FEW], {"size": "tiny"}),
    ("100 clips, 10 steps", "pretrain", [FEW], {"out": "run", **BRIEF}),
    ("12 photos of 12 MP, 10 steps", "pretrain", [made("photos")], {"out": "photos", **BRIEF}),
    ("100 clips, k-NN", "evaluate", ["run", FEW], {}),
    ("100 clips, SVM", "evaluate", ["run", FEW], {"protocol": "svm", "out": "probe", "control": False}),
    ("100 clips", "embed", ["run", FEW], {"out": "few.parquet"}),
    ("one hour, by 10 s", "embed", ["run", made("hours-1")], {"out": "long.parquet", "window": 10}),
    ("12 photos of 12 MP", "embed", ["photos", made("photos")], {"out": "photos.parquet"}),
    ("by a 1080p clip", "search", ["long.parquet", HD], {}),
    ("100 clips", "tag", ["probe", FEW], {}),
    (
        "52 clips, to caption",
        "evaluate",
        ["run", MSVD],
        {"protocol": "caption", "out": "words", "control": False, "set": "train.steps=20"},
    ),
    ("52 clips", "caption", ["words", MSVD], {}),
    ("a 1080p clip", "explain", ["run", HD], {"out": "heat.png"}),
    ("a 1080p clip", "preview", [HD], {"out": "views.png"}),
    ("one run", "report", ["run"], {}),
    ("two encoders", "export", ["run"], {"out": "onnx"}),
    ("2 runs of 10 steps", "study", ["crisscross-per-frame", FEW], {"out": "study", **BRIEF}),
]


def enter(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    os.chdir(folder)
    os.environ["TERCET_CACHE"] = str(folder / "cache")


with tempfile.TemporaryDirectory() as place:
    print(f"`tercet --help`: {min(measure(*TERCET, '--help')[0] for _ in range(5)):.2f} s\n")
    print("| Command | Input | Shell (s) | Function (s) | Peak MB |\n|---|---|---|---|---|")
    for title, name, arguments, options in (case for case in CASES if case[1] in sys.argv[1:] or len(sys.argv) == 1):
        enter(Path(place) / "shell")
        flags = [f"--no-{key}" if value is False else f"--{key}={value}" for key, value in options.items()]
        seconds, peak = measure(*TERCET, name, *arguments, *flags)
        enter(Path(place) / "function")
        function, began = getattr(tercet, name), time.perf_counter()
        function(*arguments, **options)
        print(f"| `{name}` | {title} | {seconds:.1f} | {time.perf_counter() - began:.1f} | {peak:.0f} |", flush=True)
