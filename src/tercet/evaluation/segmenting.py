"""`--protocol segment`: carry the first frame's masks through a video by nearest features, as DINO does."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from tercet.augment.pictures import PicturePipeline
from tercet.catalog.davis import VOID, Sequence, read_mask, sequences
from tercet.catalog.items import Item, Skipped, causes, skips, tell_skipped, usable
from tercet.catalog.scanning import scan
from tercet.encoders.encoder import Encoder
from tercet.errors import MediaError, TercetError
from tercet.evaluation.control import with_control
from tercet.evaluation.intervals import mean_of, score_interval
from tercet.evaluation.summary import without_top1
from tercet.media.still import open_still
from tercet.recipes.evaluation import Evaluation, Propagation
from tercet.runtime.console import progress

Mask = NDArray[np.bool_]
_TOLERANCE = 0.008  # of the diagonal: how far an outline may be off


def jaccard(truth: Mask, guess: Mask) -> float:
    """DAVIS's J."""
    union = np.count_nonzero(truth | guess)
    return np.count_nonzero(truth & guess) / union if union else 1.0


def _outline(mask: Mask) -> Mask:
    """Pixels that differ from their neighbour to the right, below, or both."""
    padded = np.pad(mask, ((0, 1), (0, 1)), mode="edge")
    return (mask ^ padded[:-1, 1:]) | (mask ^ padded[1:, :-1]) | (mask ^ padded[1:, 1:])


def contour_score(truth: Mask, guess: Mask) -> float:
    """DAVIS's F: the harmonic mean of how much of each outline lies near the other."""
    reach, outlines = np.ceil(_TOLERANCE * np.hypot(*truth.shape)), (_outline(truth), _outline(guess))
    if not all(outline.any() for outline in outlines):
        return float(not any(outline.any() for outline in outlines))
    [window] = ndimage.find_objects((outlines[0] | outlines[1]).astype(np.uint8))
    a, b = (outline[window] for outline in outlines)
    recall, precision = (float((ndimage.distance_transform_edt(~y)[x] <= reach).mean()) for x, y in ((a, b), (b, a)))
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def score_sequence(masks: list[Path], guesses: Iterable[NDArray[Any]]) -> NDArray[np.float64]:
    """J and F, [objects, 2], of guesses for all frames but the first. As in DAVIS, the last does not count either."""
    objects = [number for number in np.unique(read_mask(masks[0])) if number not in (0, VOID)]
    if not objects:
        raise MediaError("its first mask has no object")
    scores = []
    for path, guess in zip(masks[1:-1], guesses, strict=False):
        if (truth := read_mask(path)).shape != guess.shape:
            raise MediaError(f"the mask {path.name} is not the size of the first")
        pairs = [(truth == number, (guess == number) & (truth != VOID)) for number in objects]
        scores.append([(jaccard(*pair), contour_score(*pair)) for pair in pairs])
    return np.mean(scores, 0).reshape(-1, 2)


def propagate(features: Iterable[Tensor], first: Tensor, settings: Propagation) -> Iterator[Tensor]:
    """From each frame's map [D, h, w] and the first one's soft labels [K, h, w], the later frames' labels."""
    maps = (functional.normalize(x.flatten(1), dim=0) for x in features)
    height, width = first.shape[1:]
    cells = torch.cartesian_prod(torch.arange(height), torch.arange(width)).to(first)
    far = torch.cdist(cells, cells, p=torch.inf) > settings.radius
    start, recent = (next(maps), first.flatten(1)), deque[tuple[Tensor, Tensor]](maxlen=settings.context)
    for query in maps:
        keys, labels = zip(start, *recent, strict=True)
        affinity = torch.cat([(key.T @ query).masked_fill_(far, -torch.inf) for key in keys])
        best, places = affinity.topk(min(settings.neighbours, len(affinity)), dim=0)
        soft = (torch.cat(labels, 1)[:, places] * (best / settings.temperature).softmax(0)).sum(1)
        recent.append((query, soft))
        yield soft.view(first.shape)


@torch.no_grad()
def _guesses(encoder: Encoder, sequence: Sequence, settings: Propagation) -> Iterator[NDArray[Any]]:
    backbone, picture, device = encoder.with_maps("video"), encoder.inputs.picture, encoder.device
    assert picture is not None
    prepare = PicturePipeline(picture, {}, device)
    mask = torch.from_numpy(read_mask(sequence.masks[0]).astype(np.int64)).to(device)
    height, width = (max(1, round(side * settings.short_side / min(mask.shape) / 32)) * 32 for side in mask.shape)

    def features(path: Path) -> Tensor:
        pixels = torch.from_numpy(np.array(open_still(path).resize((width, height)))).to(device)
        return backbone.dense_map(prepare(pixels.permute(2, 0, 1)[None, :, None], np.random.default_rng(0)))[0, :, 0]

    maps = map(features, sequence.frames[:-1])
    start = next(maps)
    planes = functional.one_hot(mask.masked_fill(mask == VOID, 0)).permute(2, 0, 1).float()
    first = functional.adaptive_avg_pool2d(planes, (start.shape[1], start.shape[2]))
    for soft in propagate(itertools.chain([start], maps), first, settings):
        soft = functional.interpolate(soft[None], mask.shape, mode="bilinear")[0]
        # Each object's scores are stretched to 0..1, as in DINO, or a small one would never win a pixel.
        low, high = soft.amin((1, 2), keepdim=True), soft.amax((1, 2), keepdim=True)
        yield ((soft - low) / (high - low).clamp(min=1e-12)).max(0).indices.cpu().numpy()


def segment(encoder: Encoder, root: Path, settings: Evaluation, split: str | None, control: bool) -> dict[str, Any]:
    found, skipped = sequences(root, split or "val")
    frames = [Item(str(path)) for sequence in found for path in sequence.frames[::4]] if control else []
    items, _ = usable(scan(root, frames), ["video"], stills=True)
    models = with_control(encoder, bool(items), encoder.inputs, root, items, 0)
    rows: dict[str, list[NDArray[np.float64]]] = {name: [] for name in [*models, "copied"]}
    owners = []
    with progress("Propagating", len(found)) as bar:
        for sequence in found:
            try:
                guesses = {name: _guesses(each, sequence, settings.propagation) for name, each in models.items()}
                guesses["copied"] = itertools.repeat(read_mask(sequence.masks[0]))
                scores = {name: score_sequence(sequence.masks, each) for name, each in guesses.items()}
            except MediaError as error:
                skipped.append(Skipped(sequence.name, str(error)))
                continue
            for name, objects in scores.items():
                rows[name].append(objects)
            owners += [sequence.name] * len(scores["copied"])
            bar.advance()
    if not owners:
        raise TercetError(f"No sequence in {root} can be scored: {causes(skipped) or 'there are none'}.")
    tell_skipped(skipped)
    columns = {}
    for name, parts in rows.items():
        table = 100 * torch.from_numpy(np.concatenate(parts))
        columns[name] = {"J&F": table.mean(1), "J": table[:, 0], "F": table[:, 1]}
    own = columns["trained"] | {"J&F_copying_first_mask": columns["copied"]["J&F"]}
    trained, untrained = ({key: mean_of(x) for key, x in each.items()} for each in (own, columns.get("untrained", {})))
    intervals = {key: score_interval(statistic, owners) for key, statistic in trained.items()}
    result = without_top1(trained, untrained, intervals, "J&F", len(owners))
    return result | {"items": len(rows["trained"]), "warnings": [], **skips(skipped)}
