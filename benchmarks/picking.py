"""k-NN from labelling five items a class in `cluster`'s order, beside as many at random."""

import argparse
from pathlib import Path

import numpy as np
import torch
from adapting import SETS, files_of
from common import WORK
from pyarrow import parquet

import tercet
from tercet.evaluation.neighbours import knn_scores

FILES, DRAWS = {"train": 1000, "val": 400}, 50
PICTURES, SOUNDS = "timm/mobilenetv3_large_100.ra_in1k", "hf/openai/whisper-tiny"


def embedded(keep: Path, name: str, part: str, model: str) -> tuple[Path, torch.Tensor, np.ndarray]:
    """A random choice of a part's files: their index, embeddings and classes."""
    files, folder = list(files_of(name, part).items()), keep / f"{name}-{part}"
    files = [files[place] for place in np.random.default_rng(0).permutation(len(files))[: FILES[part]]]
    if not (index := folder.with_suffix(".parquet")).exists():
        folder.mkdir(parents=True, exist_ok=True)
        for number, (path, _) in enumerate(files):
            (folder / f"{number}{path.suffix}").symlink_to(path)
        tercet.embed(model, folder, index, modality=SETS[name][1][0])
    table = parquet.read_table(index).sort_by("path")
    classes = np.array([files[int(Path(path).stem)][1] for path in table["path"].to_pylist()])
    return index, torch.tensor(table["embedding"].to_pylist()), classes


def accuracy(bank: torch.Tensor, known: np.ndarray, queries: torch.Tensor, truth: np.ndarray, k: int) -> float:
    classes = np.unique(known)
    votes = knn_scores(queries, bank, torch.tensor(known[:, None] == classes), k)
    return 100 * float((classes[votes.argmax(1)] == truth).mean())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, default=WORK)
    parser.add_argument("--pictures", default=PICTURES)
    parser.add_argument("--sounds", default=SOUNDS)
    given, gains = parser.parse_args(), []
    print("| Data | Labelled | Picked, k = 20 | At random | Picked, k = 1 | At random |\n" + "|---" * 6 + "|")
    for name, (_, modalities) in SETS.items():
        model = given.sounds if modalities[0] == "audio" else given.pictures
        (index, bank, known), (_, queries, truth) = (embedded(given.keep, name, part, model) for part in FILES)
        count, rng = 5 * len(set(known)), np.random.default_rng(0)
        picked = np.argsort([item["pick"] for item in tercet.cluster(index)["items"]])[:count]
        choices = [picked, *(rng.permutation(len(bank))[:count] for _ in range(DRAWS))]
        cells = []
        for k in (20, 1):
            own, *others = (accuracy(bank[chosen], known[chosen], queries, truth, k) for chosen in choices)
            cells += [own, np.mean(others)]
        gains.append([cells[0] - cells[1], cells[2] - cells[3]])
        print(f"| {name} | {count} | {' | '.join(f'{cell:.1f}' for cell in cells)} |", flush=True)
    print("Mean gain: {:.1f} points with k = 20, and {:.1f} with k = 1.".format(*np.mean(gains, 0)))
