"""Reading a plain tree of files: its media, and the splits, classes and sources that its names give away."""

import functools
import itertools
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from tercet.data.items import TEST, TRAIN, VAL, Catalog, Item
from tercet.media.probe import SUFFIXES
from tercet.runtime.console import say

ROLE_NAMES = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validate", "validation", "eval", "evaluation"), VAL),
    **dict.fromkeys(("test", "testing"), TEST),
}
_JUNK = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")
# Names that say which longer recording a clip was cut from.
_SOURCE = re.compile(
    r"(v_\w+_g\d+)_c\d+"  # UCF101
    r"|(.+)_[fhul]_[cn]m_np\d+_[a-z]{2}_[a-z]{3}_\d+"  # HMDB51
    r"|\d-(\d+)-[A-Z]-\d+"  # ESC-50
)
_YOUTUBE = re.compile(r"([\w-]{11})_(\d{1,6})_(\d{1,6})")  # an id, start and end: Kinetics and MSVD
_ROLE_ENDINGS = re.compile(r"[-_ ]?((19|20)\d\d|set|data|split|files|videos|clips|images|audio)$")


def walk(root: Path) -> Iterator[str]:
    """Every visible file below `root`, as a relative path. Links are followed, but not in circles."""
    pending = [("", frozenset[str]())]
    while pending:
        prefix, above = pending.pop()
        if (real := os.path.realpath(root / prefix)) in above:
            continue
        try:
            entries = list(os.scandir(root / prefix))
        except OSError as error:
            say(f"Cannot look into {root / prefix}: {error.strerror}.")
            continue
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _JUNK:
                continue
            if _is_folder(entry):
                pending.append((f"{prefix}{entry.name}/", above | {real}))
            else:
                yield prefix + entry.name


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself
        return False


def is_media(path: str) -> bool:
    return path[path.rfind(".") :].lower() in SUFFIXES


def stem(path: str) -> str:
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] if is_media(name) else name


def fold(text: str) -> str:
    """One spelling for names that differ only in letter case, or in how their letters are stored."""
    return unicodedata.normalize("NFKC", text).casefold()


def source_of(path: str) -> str:
    if (clip := _YOUTUBE.fullmatch(name := stem(path))) and 0 < int(clip[3]) - int(clip[2]) <= 120:
        return clip[1]
    match = _SOURCE.fullmatch(name)
    return match[match.lastindex] if match and match.lastindex else ""


def _role_of(folder: str) -> str | None:
    return ROLE_NAMES.get(_ROLE_ENDINGS.sub("", folder.strip().lower()))  # as in val2017 and test_set


def role_of(path: str) -> str:
    return _role_in(path.rpartition("/")[0])


@functools.lru_cache(maxsize=4096)
def _role_in(folders: str) -> str:
    roles = set(map(_role_of, folders.split("/")))
    return TEST if TEST in roles else VAL if VAL in roles else TRAIN


def _shared_depth(paths: list[list[str]]) -> int:
    levels = zip(*filter(None, paths), strict=False)
    return len(list(itertools.takewhile(lambda names: len(set(map(fold, names))) == 1, levels)))


def from_folders(root: Path, paths: Sequence[str]) -> Catalog:
    """A file's class is the first folder on its path that is neither a split nor shared by all files."""
    folders = {path.rpartition("/")[0] for path in paths}
    roles = {folder: role_of(f"{folder}/") for folder in folders}
    plain = {folder: [part for part in folder.split("/") if part] for folder in folders}
    # "train" can be a class too: beside others where nothing is held out, or inside a split's folder.
    for parts in plain.values() if set(roles.values()) != {TRAIN} else ():
        if places := [place for place, part in enumerate(parts) if _role_of(part)]:
            del parts[places[0]]
    depths = {role: _shared_depth([plain[f] for f in folders if roles[f] == role]) for role in set(roles.values())}
    overall = _shared_depth(list(plain.values()))
    spellings: dict[str, str] = {}
    facts = {}
    for folder in sorted(folders):
        # A split that holds only one class shares its whole path, and so goes by all the splits together.
        shared = depth if (depth := depths[roles[folder]]) < len(plain[folder]) else overall
        labels = tuple(spellings.setdefault(fold(name), name) for name in plain[folder][shared : shared + 1])
        facts[folder] = (labels, (roles[folder],))
    return Catalog(root, [Item(path, *facts[path.rpartition("/")[0]], source_of(path)) for path in paths])
