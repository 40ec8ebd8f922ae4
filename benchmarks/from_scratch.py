"""From scratch, two minutes of `tercet` beside ten of `crisscross`, on each sample set of picture with sound.

Their minutes on this machine's cores become steps once, and are kept in --keep. The steps may then run on any device.
"""

import argparse
import itertools
import statistics
from pathlib import Path

from common import DATA, WORK, all_kept, kept

import tercet
from tercet.runs.folder import read_metrics

SETS = ("ucf101", "kinetics400", "lips")
MINUTES = {"tercet": 2, "crisscross": 10, "crisscross-quick": 10}
OPTIONS = {"size": "tiny", "report": False, "set": {"train.hold_out": 0}}


def seconds_per_step(recipe: str) -> float:
    options = OPTIONS | {"set": OPTIONS["set"] | {"train.log_every": 10}}
    tercet.pretrain(DATA / "video/kinetics400", WORK / recipe, recipe=recipe, steps=40, device="cpu", **options)
    first, *_, last = read_metrics(WORK / recipe)[1:]
    return (last["seconds"] - first["seconds"]) / (last["step"] - first["step"])


def one_run(name: str, recipe: str, steps: int, seed: int) -> list[float]:
    data, run = DATA / "video" / name, WORK / f"{name}-{recipe}-{seed}"
    tercet.pretrain(data, run, recipe=recipe, steps=steps, seed=seed, workers=1, **OPTIONS)
    return [tercet.evaluate(run, data, modality=each, control=False, workers=1)["top1"] for each in ("video", "audio")]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=SETS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--at-once", type=int, default=1)
    parser.add_argument("--keep", type=Path, default=WORK)
    given = parser.parse_args()
    paces = {recipe: kept(given.keep / f"{recipe}.json", seconds_per_step, recipe) for recipe in MINUTES}
    steps = {recipe: round(60 * MINUTES[recipe] / seconds) for recipe, seconds in paces.items()}
    rows = list(itertools.product(given.sets, MINUTES))
    jobs = {
        given.keep / f"{name}-{recipe}-{steps[recipe]}-{seed}.json": (one_run, name, recipe, steps[recipe], seed)
        for (name, recipe), seed in itertools.product(rows, range(given.seeds))
    }
    results = itertools.batched(all_kept(jobs, given.at_once), given.seeds, strict=True)
    print("| Data | Recipe | Steps | Picture k-NN | Sound k-NN |\n" + "|---" * 5 + "|")
    for (name, recipe), runs in zip(rows, results, strict=True):
        cells = [
            f"{statistics.mean(each):.1f} ({min(each):.1f} to {max(each):.1f})" for each in zip(*runs, strict=True)
        ]
        print(f"| {name} | {recipe} | {steps[recipe]} | {' | '.join(cells)} |")
