"""An index that is held open: its rows, its model and its files."""

import itertools
import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from torch import Tensor
from torch.nn import functional

from tercet.catalog.items import Item
from tercet.catalog.opening import PathLike, existing
from tercet.catalog.ranges import Ranges
from tercet.catalog.scanning import scan
from tercet.encoders.encoder import Encoder
from tercet.errors import MediaError, TercetError, suggest
from tercet.index.file import first_version_of, modalities_in, places_of, read_about, version_of
from tercet.index.hits import Scores
from tercet.index.model import model_of
from tercet.index.rows import Rows, load_rows
from tercet.models.backbone import BACKBONE
from tercet.runs.opening import ModelLike
from tercet.runtime.hardware import pick_device

_AGAINST = 0.5  # what the queries to avoid weigh together, beside those to find
_LOOKED_FOR = 200  # files, to tell whether a folder is the index's


class Query(NamedTuple):
    space: str
    vector: Tensor


def content_of(version: str) -> str:
    """The part of a row's version that goes by the file's bytes alone."""
    return version.partition("+")[0]


def is_version(item: Item, version: str) -> bool:
    return content_of(version) in (content_of(version_of(item)), content_of(first_version_of(item)))


class Index:
    """`run` and `data` are needed only if they have moved apart from it. Its model is loaded on first use."""

    def __init__(
        self, path: PathLike, run: ModelLike | None = None, data: PathLike | None = None, device: str | None = None
    ) -> None:
        self.path = existing(path)
        self.about = read_about(self.path)
        self._run, self._device = run, device
        self._roots = [existing(data)] if data else places_of("data", self.about, self.path)
        self._rows: dict[tuple[str, str], Rows] = {}

    @cached_property
    def encoder(self) -> Encoder:
        return model_of(self.path, self.about, pick_device(self._device), self._run)

    @cached_property
    def modalities(self) -> list[str]:
        """Those that it has rows of."""
        return sorted(modalities_in(self.path), reverse=True)

    @property
    def ranges(self) -> Ranges:
        return dict(self.about.get("ranges", {}))

    def pick(self, modality: str | None) -> str:
        if modality not in (None, "video", "audio", "image"):
            raise TercetError(f"There is no modality '{modality}'. {suggest(modality, ('video', 'audio', 'image'))}")
        return "video" if modality == "image" else modality or next(iter(self.modalities), "video")

    def rows(self, modality: str, space: str = BACKBONE) -> Rows:
        """They stay as they were first read, even if `embed` replaces the file meanwhile."""
        if (modality, space) not in self._rows:
            self._rows[modality, space] = load_rows(self.path, space, modality)
        return self._rows[modality, space]

    def root(self, rows: Rows) -> Path | None:
        """The folder that its files are in now."""
        names = rows.names[:: len(rows.names) // _LOOKED_FOR + 1].to_pylist()
        return next((root for root, name in itertools.product(self._roots, names) if (root / name).exists()), None)

    def needed_root(self, rows: Rows) -> Path:
        if (root := self.root(rows)) is None:
            raise TercetError(
                f"The files of {self.path} are not where they were. Give --data the folder where they are now."
            )
        return root

    def items(self, rows: Rows, places: Sequence[int]) -> list[Item | None]:
        """These rows' files, scanned; None where one has gone, or another has taken its name."""
        root, names = self.needed_root(rows), [rows.name_at(place) for place in places]
        inside = [Item(name) for name in dict.fromkeys(names) if _is_inside(name)]
        scanned = {item.path: item for item in scan(root, inside, remember=False, ranges=self.ranges)}
        pairs = zip(map(scanned.get, names), places, strict=True)
        return [item if item and is_version(item, rows.version_at(place)) else None for item, place in pairs]

    def example(self, path: Path, start: float = 0.0, end: float = math.inf) -> Item:
        """A stretch of any file, scanned as the index's own were."""
        ranges = {**self.encoder.ranges, **self.ranges}
        [item] = scan(Path(), [Item(str(path), start=start, end=end)], remember=False, ranges=ranges)
        if item.info.status == "unreadable":
            raise MediaError(f"Cannot search by {path}: {item.info.cause}.")
        return item

    def by_example(self, item: Item, source: str, target: str) -> Query:
        """Its `source` modality, in the space in which that can be compared with `target`."""
        space = BACKBONE if source == target else "cross"
        if space not in self.encoder.spaces:
            raise TercetError("This model never matched picture with sound, so neither can search for the other.")
        if source == "audio" and item.info.has_track and not item.info.sound_end:
            raise MediaError(f"Cannot search by the sound of {item.path}: it is silent.")
        return Query(space, self.encoder.embed_items([item], source, space, workers=0)[0])

    def by_words(self, text: str, modality: str, facet: str | None = None) -> Query:
        words = self.encoder.words([text], modality, facet)
        return Query(words.space, words.vectors[0] - words.shared)

    def likeness(self, modality: str, wanted: Sequence[Query], unwanted: Sequence[Query] = ()) -> Scores:
        """Each row's mean cosine with the `wanted`, less half of that with the `unwanted`.

        Cosines with words vary far less than those with examples, so each query is weighted to have an equal say.
        """
        queries = [Query(space, functional.normalize(vector, dim=0)) for space, vector in (*wanted, *unwanted)]
        spreads = [float((self.rows(modality, space).sample @ unit).std(correction=0)) for space, unit in queries]
        shares = [1 / len(wanted)] * len(wanted) + [-_AGAINST / len(unwanted) for _ in unwanted]
        weights = [share / max(spread, 1e-6) for share, spread in zip(shares, spreads, strict=True)]
        total = sum(weights[: len(wanted)])
        directions: dict[str, Tensor] = {}
        for (space, unit), weight in zip(queries, weights, strict=True):
            directions[space] = directions.get(space, 0) + unit * weight / total
        first, *others = (self.rows(modality, space).products(each) for space, each in directions.items())
        return sum(others, first)


def _is_inside(name: str) -> bool:
    """An index may come from anyone, and must not lead out of its folder."""
    return not PureWindowsPath(name).root and ".." not in PureWindowsPath(name).parts
