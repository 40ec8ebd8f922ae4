"""What stored files answer, asked through the documented interface alone, so that any release can be asked.

Each function runs in the folder that `make.py` filled.
"""

import json
from pathlib import Path

import tercet

VIDEO_RECIPES = ["tercet", "crisscross", "supervised", "mufi"]
PICTURE_RECIPES = ["mvma", "byol", "simsiam", "mvma-vit", "dino", "supervised-pictures"]
MODELS = [*VIDEO_RECIPES, *PICTURE_RECIPES, "probe", "captioner"]
CLIP, PICTURE = "clips/fan/fan-000.mp4", "pictures/fan/fan-000.png"

TRAINING = {"size": "tiny", "batch_size": 4, "device": "cpu", "workers": 0, "report": False}
EXACT = {"train.precision": "fp32", "train.log_every": 1}
SMALL = {"picture.width": 2, "sound.width": 2, "method": {"hidden": 8, "output": 8}}
UNFINISHED = TRAINING | {"steps": 6, "set": EXACT | SMALL}


def embeddings(name):
    encoder, file = tercet.load(f"{name}.safetensors", "cpu"), PICTURE if name in PICTURE_RECIPES else CLIP
    return {
        f"{modality} {space}": encoder.embed(file, modality, space)[0].tolist()
        for modality in encoder.modalities
        for space in encoder.spaces
    }


def tags(name):
    [file] = tercet.tag(f"{name}.safetensors", CLIP, device="cpu")["files"]
    return {f"{entry['facet']} {entry['label']}": entry["score"] for entry in file["labels"]}


def caption():
    return tercet.caption("captioner.safetensors", CLIP, device="cpu")["files"][0]["caption"]


def hits(query, **options):
    results = tercet.search("index.parquet", query, top=100, device="cpu", **options)["results"]
    return {f"{row['path']} {row['start']}": row["score"] for row in results}


def searches():
    return {"example": hits(CLIP), "sound": hits(CLIP, by="audio", modality="video"), "words": hits("bell")}


def resumed_losses():
    tercet.pretrain("clips", "unfinished", **UNFINISHED)
    return [json.loads(line)["loss"] for line in Path("unfinished/metrics.jsonl").read_text().splitlines()]


def policy_views():
    """The mean of each augmented view."""
    settings = {"picture.augment": ["fast"], "pipelines.fast.fast_auto_augment.policy": "policy.json"}
    batch = next(tercet.batches("pictures", "mvma", "tiny", 12, workers=0, set=settings, device="cpu"))
    return batch["video"].mean((2, 3, 4, 5)).flatten().tolist()
