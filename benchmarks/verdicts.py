"""The verdict beside the truth, for healthy, idle and spoiled runs on each sample set, with and without labels.

The truth is what the model that is handed over gains on its start, in k-NN on `val/`.
It takes minutes on a GPU, and days on two cores.
"""

import argparse
import contextlib
import itertools
from pathlib import Path
from unittest import mock

import torch
from adapting import SETS, without_labels
from common import DATA, WORK, all_kept

import tercet
from tercet.adapting import fits, judging

STARTS = {"video": "hf/facebook/dinov2-small", "audio": "hf/openai/whisper-small"}
RATES = {"idle": 1e-12, "spoiled": 3e-3}  # at which that start is trained
KINDS = ("default", "forced fit", "spoiled fit", *RATES)
EVERYDAY = ("esc10", "ucf101", "imagenette")  # on the others, the default is a fit already
STEPS, CLEAR_GAIN = 40, 5


def least_directions(centred: torch.Tensor, width: int) -> tuple[torch.Tensor, torch.Tensor]:
    variances, directions = torch.linalg.eigh(centred.T @ centred / len(centred))
    return variances[:width].clamp(min=0), directions[:, :width]


def one_run(name: str, kind: str, is_labelled: bool) -> dict:
    root, modality = DATA / SETS[name][0], SETS[name][1][0].replace("image", "video")
    run, split = WORK / f"{name}-{kind}-{is_labelled}", {"split": "4+5"} if name == "esc10" else {}
    options = {"workers": 2, "report": False} | (split if is_labelled else {})
    if kind != "default":
        options["init"] = STARTS[modality]
    if kind in RATES:
        alone = {"sound": None} if modality == "video" else {}
        options |= {
            "size": "tiny",
            "steps": STEPS,
            "set": {"optimiser.lr": RATES[kind], "optimiser.head_lr": 1} | alone,
        }
    with contextlib.ExitStack() as patches:
        if kind.endswith("fit"):  # everyday files are taken for specialist ones, and fitting does them harm
            patches.enter_context(mock.patch.dict(judging.CROWDED, video=-1, audio=-1))
        if kind == "spoiled fit":  # it keeps the worst directions, in place of the best
            patches.enter_context(mock.patch.object(fits, "_leading", least_directions))
        try:
            result = tercet.pretrain(root if is_labelled else without_labels(name), run, **options)
        except tercet.TrainingError as error:
            return {"learned": False, "summary": str(error), "gain": None}
    scores = [
        tercet.evaluate(run, root, modality=each, workers=2, **split)
        for each in result["modalities"][: len(SETS[name][1])]
    ]
    gain = max((found["top1"] - found["start_top1"] for found in scores), key=abs)
    return {"learned": result["verdict"]["learned"], "summary": result["verdict"]["summary"], "gain": gain}


def described(result: dict | None) -> str:
    if result is None:
        return ""
    if result["gain"] is None:
        return "stopped"
    said = {True: "yes", False: "no", None: "cannot tell"}[result["learned"]]
    return f"{result['gain']:+.1f}, {said}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(SETS))
    parser.add_argument("--at-once", type=int, default=1)
    parser.add_argument("--keep", type=Path, default=WORK)
    given = parser.parse_args()
    for name in given.sets:
        without_labels(name)
    rows = list(itertools.product(given.sets, (False, True)))
    cells = [(*row, kind) for kind in KINDS for row in rows if kind != "forced fit" or row[0] in EVERYDAY]
    jobs = {given.keep / f"{name}-{kind}-{shown}.json": (one_run, name, kind, shown) for name, shown, kind in cells}
    results = dict(zip(cells, all_kept(jobs, given.at_once), strict=True))
    print(f"| Data | Labels | {' | '.join(KINDS)} |\n" + "|---" * (2 + len(KINDS)) + "|")
    for name, shown in rows:
        some = (described(results.get((name, shown, kind))) for kind in KINDS)
        print(f"| {name} | {'shown' if shown else 'hidden'} | {' | '.join(some)} |")
    scored = [result for result in results.values() if result["gain"] is not None]
    losses, gains = ([r for r in scored if r["gain"] < 0], [r for r in scored if r["gain"] > CLEAR_GAIN])
    print(f"{sum(bool(r['learned']) for r in losses)} of {len(losses)} losses were called gains.")
    print(f"{sum(bool(r['learned']) for r in gains)} of {len(gains)} gains over {CLEAR_GAIN} points were found.")
