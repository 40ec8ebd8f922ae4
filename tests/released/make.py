"""Write a release's stored files and their answers, as NAME.tar.xz beside this script.

Run it with that release installed: `python tests/released/make.py NAME`. An archive is never made again.
"""

import contextlib
import json
import os
import shutil
import signal
import sys
import tarfile
import tempfile
from pathlib import Path
from string import ascii_lowercase
from unittest import mock

import answers
import torch
from answers import EXACT, TRAINING
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from transformers import BertConfig, BertModel, BertTokenizer

import tercet
from tercet.media.writing import write_clip
from tercet.scenes import write_scene
from tercet.train.journal import Journal

WORDS = {"method.language": {"model": "language", "dimensions": 4, "background": False}, "method.teachers": "none"}
HEADS = {"method": {"hidden": 8, "output": 8}, "picture.width": 2}
VIT = {"method": {"hidden": 8, "bottleneck": 4, "output": 8}}
SETTINGS = {
    "tercet": answers.SMALL | WORDS,
    "crisscross": {"picture.width": 8, "sound.width": 8, "method": {"projector_width": 8, "predictor_width": 8}},
    "supervised": {"picture.width": 8},
    "mufi": WORDS | {"init": None, "picture": {"width": 8, "size": 48}, "train.deduplicate": False},
    "mvma": HEADS,
    "byol": HEADS,
    "simsiam": {"method": {"projector_width": 8, "predictor_width": 8}, "picture.width": 2},
    "mvma-vit": VIT,
    "dino": VIT,
    "supervised-pictures": {"picture.width": 2},
}


def write_inputs():
    captions = ["path,caption"]
    for seed, (kind, number) in enumerate((kind, number) for kind in ("bell", "fan") for number in range(3)):
        clip, picture = Path(f"clips/{kind}/{kind}-{number:03}.mp4"), Path(f"pictures/{kind}/{kind}-{number:03}.png")
        write_scene((clip, kind, seed))
        short = tercet.read_clip(clip, 0, 2.5, fps=4, sample_rate=8000)
        frames = short.frames.permute(0, 2, 3, 1).numpy()
        write_clip(str(clip), "mp4", frames, 4, short.audio.numpy(), 8000)
        picture.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(frames[4]).save(picture)
        captions.append(f"{clip.relative_to('clips')},a {kind} moves")
    Path("clips/captions.csv").write_text("\n".join(captions))
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *ascii_lowercase, *(f"##{c}" for c in ascii_lowercase)]
    BertTokenizer({token: number for number, token in enumerate(tokens)}).save_pretrained("language")
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 8}
    BertModel(BertConfig(vocab_size=len(tokens), max_position_embeddings=64, **sizes)).save_pretrained("language")


def keep_model(name):
    """A large matrix repeats its first values, so that the smallest ViT compresses to a few kilobytes."""
    path = f"runs/{name}/model.safetensors"
    with safe_open(path, "pt") as file:
        metadata, tensors = file.metadata(), load_file(path)
    for x in (x for x in tensors.values() if x.numel() > 500):
        x.copy_(x.flatten()[torch.arange(x.numel()) % 101].view(x.shape))
    save_file(tensors, f"{name}.safetensors", metadata)


def write_models():
    for name, settings in SETTINGS.items():
        data = {"data": "clips" if name in answers.VIDEO_RECIPES else "pictures"}
        if name in ("tercet", "mufi"):
            data = {"facet": {"kind": "clips"}}
        tercet.pretrain(out=f"runs/{name}", recipe=name, steps=40, set=EXACT | settings, **data, **TRAINING)
        keep_model(name)
    tercet.evaluate("tercet.safetensors", "clips", protocol="logistic", out="runs/probe", control=False)
    settings = {"train.steps": 60, "captioner": {"width": 16, "layers": 1, "heads": 2, "feed_forward": 8}}
    settings |= {"optimiser.lr": 0.01, "windows": 2}
    tercet.evaluate(
        "tercet.safetensors", "clips", protocol="caption", out="runs/captioner", set=settings, control=False
    )
    for name in ("probe", "captioner"):
        shutil.copy(f"runs/{name}/model.safetensors", f"{name}.safetensors")
    shutil.rmtree("runs")


def write_unfinished_run():
    """Ctrl-C after the second step, so that it saves after the third."""
    write = Journal.write

    def interrupting(journal, row):
        write(journal, row)
        if row["step"] == 2:
            signal.raise_signal(signal.SIGINT)

    with mock.patch.object(Journal, "write", interrupting), contextlib.suppress(KeyboardInterrupt):
        tercet.pretrain("clips", "unfinished", **answers.UNFINISHED)
    shutil.rmtree("unfinished/tensorboard")


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(archive):
    write_inputs()
    write_models()
    write_unfinished_run()
    tercet.embed("tercet.safetensors", "clips", "index.parquet", window=1.2)
    tercet.find_policy("pictures", "policy.json", size="tiny", folds=1, trials=4, keep=2, set=["train.steps=5"])
    found = {
        "embeddings": {name: answers.embeddings(name) for name in answers.MODELS},
        "tags": {name: answers.tags(name) for name in ("tercet", "mufi", "supervised", "probe")},
        "caption": answers.caption(),
        "searches": answers.searches(),
        "policy_views": answers.policy_views(),
    }
    with tarfile.open(archive, "x:xz") as file:
        for path in sorted(Path().iterdir()):
            file.add(path, filter=anonymous)
        found["resumed_losses"] = answers.resumed_losses()  # which finishes the run, and so comes last
        Path("answers.json").write_text(json.dumps(found))
        file.add("answers.json", filter=anonymous)


if __name__ == "__main__":
    target = Path(__file__).absolute().with_name(f"{sys.argv[1]}.tar.xz")
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["TERCET_CACHE"] = cache
        torch.manual_seed(0)
        main(target)
