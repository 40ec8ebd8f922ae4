"""The files of a dataset, and finding the one that a list means."""

import functools
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from tercet.catalog.folders import fold, is_media, stem
from tercet.catalog.items import Catalog, Item
from tercet.catalog.roles import roles_by_folder
from tercet.errors import TercetError
from tercet.media.suffixes import is_still

LARGEST_LIST = 1 << 30  # bytes, some ten million rows


def read_text(path: Path) -> str:
    if path.stat().st_size > LARGEST_LIST:
        raise TercetError(f"{path} is past the limit of 1 GiB for a list of labels.")
    from bs4 import UnicodeDammit  # which takes a while to import

    # Excel saves "CSV" in Windows' encoding, and "Unicode Text" as UTF-16 with a mark.
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    return io.StringIO(text, newline=None).read()


def read_fields(path: Path, pattern: str, example: str) -> list[tuple[str, ...]]:
    """The groups of `pattern` in each line of an official list, leaving out blank lines and comments."""
    rows, expression = [], re.compile(pattern)
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip() and not line.startswith("# "):
            if not (match := expression.fullmatch(line.strip())):
                raise TercetError(f"{path}, line {number}: '{line[:80]}' should look like '{example}'.")
            rows.append(match.groups())
    return rows


def _parts(path: str) -> list[str]:
    """The folders and the stem, from last to first."""
    return [stem(path), *(part for part in path.split("/")[-2::-1] if part not in ("", ".", ".."))]


class Tree:
    def __init__(self, root: Path, media: Sequence[str], lists: Iterable[Path]) -> None:
        self.root, self.media = root, media
        self._lists = sorted(lists, key=lambda path: (len(path.parts), path))

    def lists(self, name: str) -> list[Path]:
        """The files, other than media, whose name matches in any letter case. Of two with one name, the highest."""
        expression = re.compile(name, re.IGNORECASE)
        found = {path.name.lower(): path for path in reversed(self._lists) if expression.fullmatch(path.name)}
        return [found[key] for key in sorted(found)]

    @functools.cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for path in self.media:
            index[fold(stem(path))].append(path)
        return dict(index)

    @functools.cached_property
    def _roles(self) -> dict[str, str]:
        return roles_by_folder(self.media)

    def role_of(self, path: str) -> str:
        """What a file's folders say that it is for. It may be missing, or lie elsewhere."""
        return self._roles.get(path) or roles_by_folder([path])[path]

    @functools.cached_property
    def _present(self) -> frozenset[str]:
        return frozenset(self.media)

    @functools.cached_property
    def by_youtube_id(self) -> dict[str, list[str]]:
        """Downloaders put the id first, or after a Y."""
        index = defaultdict(list)
        for path in self.media:
            if is_still(path):  # a thumbnail
                continue
            if match := re.fullmatch(r"Y?([\w-]{11})([_.]\d[\d_.]*)?", stem(path)):
                index[match[1]].append(path)
        return dict(index)

    def matches(self, listed: str) -> list[str]:
        """The files that `listed` most likely means; several if it is ambiguous.

        Lists outlive the files' format, letter case and parent folders, so only the ends of the paths must agree.
        """
        if (listed := listed.replace("\\", "/")) in self._present:
            return [listed]
        wanted, ranked = _parts(listed), []
        for path in self._by_stem.get(fold(wanted[0]), ()):
            pairs = list(zip(wanted, _parts(path), strict=False))
            still = is_still(path)
            if all(fold(a) == fold(b) for a, b in pairs) and not (is_media(listed) and still != is_still(listed)):
                same_type = is_media(listed) and listed.rpartition(".")[2].lower() == path.rpartition(".")[2].lower()
                ranked.append(((len(pairs), same_type, not still, all(a == b for a, b in pairs)), path))
        best = max((rank for rank, _ in ranked), default=None)
        return [path for rank, path in ranked if rank == best]

    def catalog(self, layout: str, listed: Iterable[Item], splits: Sequence[str] = ("1",)) -> Catalog:
        """The listed items at their real paths. Those not found are counted as missing."""
        items, missing = [], []
        for item in listed:
            if item.frame_rate:
                found = [item.path] if (self.root / item.path).is_dir() else []
            else:
                found = self.matches(item.path)
            items += [item._replace(path=path) for path in found[:1]]
            missing += [] if found else [item]
        return Catalog(self.root, items, layout, tuple(splits), missing)
