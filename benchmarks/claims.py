"""Each paper's central claim, as a paired study of three seeds. It takes several hours of one core.

Arguments choose among the papers. The studies are kept in --keep, so that a stopped benchmark goes on.
"""

import argparse
import csv
import json
import os
import statistics
from pathlib import Path

from common import DATA, WORK

import tercet
from tercet.studies.comparing import paired_difference

FACETS = {"action": "video/ucf101", "event": "video/kinetics400"}
STUDIES = {
    "crisscross": {"data": "video/ucf101", "steps": 2400},
    "mvma": {"data": "image/imagenette-128", "steps": 2400},
    "mufi": {
        "facet": FACETS,
        "teacher": {"object": "timm/resnet18.a1_in1k"},
        "rows": ["MUFI", "only action", "one joint classifier"],  # action is the better single facet
        "steps": 120,
    },
}


def with_the_object_facet(study: Path) -> None:
    """The paper's mean also has the facets that only a teacher brings in. Imagenette stands for its ImageNet VID."""
    answers: dict[str, dict[int, list[dict]]] = {}
    for run in csv.DictReader((study / "runs.csv").read_text().splitlines()):
        folder, seeds = study / "runs" / run["run"], answers.setdefault(run["row"], {})
        if run["seed"] in seeds:  # the table has a line for each score
            continue
        options = {"protocol": "svm", "preset": "mufi-linear", "set": {"per_class": 50, "windows": 1}, "workers": 0}
        found = tercet.evaluate(folder, "image/imagenette-128", predictions=True, control=False, **options)
        seeds[run["seed"]] = json.loads((folder / "scores.json").read_text())["scores"]["mean"]["answers"]
        seeds[run["seed"]] += [{"facet": "object"} | answer for answer in found["predictions"]]

    print("| Row | Object | Against MUFI, over all three facets |\n|---|---|---|")
    for row, seeds in answers.items():
        right = statistics.mean(a["right"] for each in seeds.values() for a in each if a["facet"] == "object")
        gain = paired_difference([(seeds[seed], answers["MUFI"][seed]) for seed in seeds])
        shown = "{outcome}: {mean:+.1f} ({interval[0]:+.1f} to {interval[1]:+.1f})".format(**gain)
        print(f"| {row} | {100 * right:.1f} | {'' if row == 'MUFI' else shown} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("papers", nargs="*", default=list(STUDIES))
    parser.add_argument("--keep", type=Path, default=WORK)
    given = parser.parse_args()
    keep = given.keep.absolute()
    os.chdir(DATA)
    for paper in given.papers:
        result = tercet.study(f"{paper}-claim", out=keep / paper, size="tiny", final=True, workers=0, **STUDIES[paper])
        print(result["table"])
        if paper == "mufi":
            with_the_object_facet(keep / paper)
