"""`embed` with downloaded models, end to end: against their model cards' code, a careful batched loop, and torchcodec.

Every contender loads its model and sees the same number of frames. Arguments choose among photos, clips, films and
memory, and between siglip and mobilenet.
"""

import math
import os
import shutil
import sys
import time
from functools import partial
from pathlib import Path

import torch
from common import DATA, TERCET, WORK, compare, measure
from inputs import SCENE_SECONDS, SCENES, made
from PIL import Image
from pyarrow import parquet

import tercet
from tercet.encoders.precision import allows_bf16
from tercet.runtime.hardware import pick_device
from tercet.runtime.pool import cores

MODELS = {"siglip": "hf/google/siglip2-base-patch16-224", "mobilenet": "timm/mobilenetv3_large_100.ra_in1k"}
DEVICE, STRIDE = pick_device(None), 5
MORE = 50 if DEVICE.type == "cuda" else 1  # times the files, for SigLIP, or loading it would be most of the time


def opened(model: str):
    """Its preprocessing and its network, as the model card has them."""
    name = MODELS[model].partition("/")[2]
    if model == "mobilenet":
        import timm

        network = timm.create_model(name, pretrained=True, num_classes=0).eval().to(DEVICE)
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
        return partial(each_transformed, transform), network
    import transformers

    transformers.logging.disable_progress_bar()
    network = transformers.AutoModel.from_pretrained(name).to(DEVICE).vision_model
    return partial(processed, transformers.AutoImageProcessor.from_pretrained(name)), network


def each_transformed(transform, images):
    return torch.stack([transform(image) for image in images])


def processed(processor, images):
    return processor(images, return_tensors="pt")["pixel_values"]


def middles(seconds: float) -> list[float]:
    count = math.ceil(seconds / STRIDE - 0.01)
    return [(place + 0.5) * seconds / count for place in range(count)]


def read(path: Path, times: list[float] | None = None, threads: int = 1) -> list[Image.Image]:
    if path.suffix != ".mp4":
        return [Image.open(path).convert("RGB")]
    from torchcodec.decoders import VideoDecoder

    decoder = VideoDecoder(path, seek_mode="approximate", num_ffmpeg_threads=threads, dimension_order="NHWC")
    frames = decoder.get_frames_played_at(times or middles(decoder.metadata.duration_seconds)).data
    return [Image.fromarray(frame.numpy()) for frame in frames]


def vectors(output) -> torch.Tensor:
    return getattr(output, "pooler_output", output).float().cpu()


def parts_of(folder: Path) -> list[tuple[Path, list[float] | None]]:
    """Each file; or a film in parts, so that several workers can share it."""
    paths = sorted(path for path in folder.rglob("*.*"))
    if not folder.name.startswith("film"):
        return [(path, None) for path in paths]
    times = middles(5 * SCENE_SECONDS * len(SCENES))
    return [(paths[0], times[first : first + 8]) for first in range(0, len(times), 8)]


def as_the_card(model: str, folder: Path):
    @torch.no_grad()
    def embed() -> list[torch.Tensor]:
        prepare, network = opened(model)
        return [vectors(network(prepare(read(*part, threads=0)).to(DEVICE))) for part in parts_of(folder)]

    return embed


def collated(prepare, parts):
    return prepare([image for part in parts for image in read(*part)])


def carefully(model: str, folder: Path):
    """A worker on every core, batches, channels last, and Tercet's precision."""
    parts = parts_of(folder)
    size = 1 if parts[0][1] else 64 if DEVICE.type == "cuda" else 8

    @torch.inference_mode()
    def embed() -> torch.Tensor:
        prepare, network = opened(model)
        network = network.to(memory_format=torch.channels_last)
        options = {"collate_fn": partial(collated, prepare), "multiprocessing_context": "fork"}
        loader = torch.utils.data.DataLoader(parts, size, num_workers=cores(), **options)
        with torch.autocast(DEVICE.type, torch.bfloat16, allows_bf16(DEVICE)):
            return torch.cat([vectors(network(x.to(DEVICE, memory_format=torch.channels_last))) for x in loader])

    return embed


def with_tercet(model: str, folder: Path):
    def embed() -> None:
        shutil.rmtree(os.environ["TERCET_CACHE"], ignore_errors=True)  # so that checking the files is timed too
        tercet.embed(MODELS[model], folder, WORK / f"{time.time()}.parquet", modality="video")

    return embed


def race(model: str, folder: Path, count: int, unit: str) -> None:
    peers = {"The model card's code": as_the_card, "A careful loop": carefully, "Tercet": with_tercet}
    contenders = {name: partial(each, model, folder) for name, each in peers.items()}
    compare(f"{model}, {unit}: {folder.name}", contenders, count, 2 if model == "siglip" else 3)


def linked(name: str, paths: list[Path], count: int) -> Path:
    """So many files, each with a byte more than the last, since Tercet embeds exact copies only once."""
    (folder := WORK / f"{name}-{count}").mkdir(exist_ok=True)
    for number in range(count):
        source = paths[number % len(paths)]
        (folder / f"{number}{source.suffix}").write_bytes(source.read_bytes() + bytes(number // len(paths)))
    return folder


def photos(model: str) -> None:
    count = 60 * MORE if model == "siglip" else 600
    race(model, linked("imagenet", sorted((DATA / "image/imagenet-fullsize").rglob("*.JPEG")), count), count, "a photo")
    count = 24 if model == "siglip" else 72
    race(model, linked("12-megapixels", sorted(made("photos").iterdir()), count), count, "a photo")


def clips(model: str) -> None:
    count = 30 * MORE if model == "siglip" else 300
    race(model, made(f"copies-{count}"), count, "a clip")


def found_scenes(rows: torch.Tensor) -> str:
    """Searching by each scene's class name: the mean average precision, where a row is right if it shows that scene."""
    words = tercet.load(MODELS["siglip"]).words([scene.parent.name for scene in SCENES], "video").vectors
    ranked = (words @ torch.nn.functional.normalize(rows).T).argsort(descending=True)
    first, last = (((ranked + share) * STRIDE // SCENE_SECONDS).long() % len(SCENES) for share in (0.01, 0.99))
    wanted = torch.arange(len(SCENES))[:, None]
    right = ((first == wanted) | (last == wanted)).float()
    precisions = right.cumsum(1) / torch.arange(1, len(rows) + 1)
    return f"{((precisions * right).sum(1) / right.sum(1)).mean():.2f} ({right[:, :5].mean():.2f} of the best five)"


def films(model: str) -> None:
    for folder in map(made, ("film-720p", "film-1080p")):
        race(model, folder, SCENE_SECONDS * len(SCENES), "5 s")
        if model == "siglip":
            ours = torch.tensor(parquet.read_table(max(WORK.glob("*.parquet")))["embedding"].to_pylist())
            print(f"Search: Tercet {found_scenes(ours)}, torchcodec {found_scenes(carefully(model, folder)())}.")


def memory(model: str) -> None:
    for name in ("copies-300", "copies-3000", "hours-0.2", "hours-2") if model == "mobilenet" else ():
        seconds, megabytes = measure(*TERCET, "embed", MODELS[model], made(name), "--out", WORK / f"{name}.parquet")
        print(f"{model}, {name}: {seconds:.0f} s, {megabytes:.0f} MB")


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (photos, clips, films, memory)}
    for model in [name for name in MODELS if name in sys.argv] or MODELS:
        for job in [name for name in jobs if name in sys.argv] or jobs:
            jobs[job](model)
