"""The verdict beside the truth, for healthy, idle and spoiled runs on each sample set, with and without labels.

The truth is what k-NN on `val/` gains over the start. It takes minutes on a GPU, and days on two cores.
"""

import argparse
import contextlib
import itertools
from pathlib import Path
from unittest import mock

from adapting import SETS, without_labels
from common import DATA, WORK, all_kept

import tercet
from tercet.adapting import judging

STARTS = {"video": "hf/facebook/dinov2-small", "audio": "hf/openai/whisper-small"}
RATES = {"idle": 1e-12, "spoiled": 3e-3}  # at which that start is trained
KINDS = ("default", "forced fit", *RATES)
STEPS, CLEAR_GAIN = 40, 5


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
    # A forced fit takes everyday files for specialist ones, where fitting does harm.
    forcing = mock.patch.dict(judging.CROWDED, video=-1, audio=-1) if kind == "forced fit" else contextlib.nullcontext()
    try:
        with forcing:
            verdict = tercet.pretrain(root if is_labelled else without_labels(name), run, **options)["verdict"]
    except tercet.TrainingError as error:
        return {"learned": False, "summary": str(error), "gain": None}
    found = tercet.evaluate(run, root, modality=modality, workers=2, **split)
    return {"learned": verdict["learned"], "summary": verdict["summary"], "gain": found["top1"] - found["start_top1"]}


def described(result: dict) -> str:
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
    jobs = {
        given.keep / f"{name}-{kind}-{is_labelled}.json": (one_run, name, kind, is_labelled)
        for (name, is_labelled), kind in itertools.product(rows, KINDS)
    }
    results = all_kept(jobs, given.at_once)
    print(f"| Data | Labels | {' | '.join(KINDS)} |\n" + "|---" * (2 + len(KINDS)) + "|")
    for (name, is_labelled), some in zip(rows, itertools.batched(results, len(KINDS), strict=True), strict=True):
        print(f"| {name} | {'shown' if is_labelled else 'hidden'} | {' | '.join(map(described, some))} |")
    scored = [result for result in results if result["gain"] is not None]
    losses, gains = ([r for r in scored if r["gain"] < 0], [r for r in scored if r["gain"] > CLEAR_GAIN])
    print(f"{sum(bool(r['learned']) for r in losses)} of {len(losses)} losses were called gains.")
    print(f"{sum(bool(r['learned']) for r in gains)} of {len(gains)} gains over {CLEAR_GAIN} points were found.")
