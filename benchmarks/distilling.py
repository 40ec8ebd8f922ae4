"""A student of `auto`, made in eight minutes on UCF101's unlabelled training clips, beside its teacher on `val/`."""

import re
import time

from adapting import files_of, without_labels
from common import DATA, TERCET, WORK, measure

import tercet

VAL, STUDENT = DATA / "video/ucf101/val", WORK / "student"
WORDS = {
    name: re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower() for name in sorted(path.name for path in VAL.iterdir())
}

if __name__ == "__main__":
    options = ("--recipe", "distil", "--teacher", "auto", "--minutes", 8, "--out", STUDENT)
    print(f"Made in {measure(*TERCET, 'pretrain', without_labels('ucf101'), *options)[0]:.0f} s.")
    print("| Model | Tags right | ms a clip, once loaded |\n|---|---|---|")
    paths = list(files_of("ucf101", "val"))
    for model in ("auto", STUDENT):
        files = tercet.tag(model, VAL, labels=list(WORDS.values()))["files"]
        right = sum(file["labels"][0]["label"] == WORDS[file["path"].split("/")[-2]] for file in files) / len(files)
        encoder = tercet.load(model)
        encoder.embed(paths[:4], "video")
        began = time.perf_counter()
        encoder.embed(paths, "video")
        print(f"| {model} | {100 * right:.1f} | {1000 * (time.perf_counter() - began) / len(paths):.0f} |", flush=True)
