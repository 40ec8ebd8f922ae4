"""Reading a plain tree of files: its media, and the splits, classes and sources that its names give away."""

import itertools
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from tercet.catalog.columns import Column
from tercet.catalog.items import TRAIN, Catalog, Items
from tercet.catalog.roles import role_in, split_folders
from tercet.media.suffixes import SUFFIXES, is_still
from tercet.runtime.console import say

_JUNK = {  # what systems and network drives keep for themselves
    *("__macosx", "network trash folder", "temporary items", "lost+found"),
    *("$recycle.bin", "recycler", "system volume information"),
    *("@eadir", "@tmp", "#recycle", "#snapshot", "@recycle", "@recently-snapshot", "~snapshot"),
}
# Names that say which longer recording a clip was cut from.
_SOURCE = re.compile(
    r"(v_\w+_g\d+)_c\d+"  # UCF101
    r"|(.+)_[fhul]_[cn]m_np\d+_[a-z]{2}_[a-z]{3}_\d+"  # HMDB51
    r"|\d-(\d+)-[A-Z]-\d+"  # ESC-50
)
_YOUTUBE = re.compile(r"([\w-]{11})_(\d{1,6})_(\d{1,6})")  # an id, start and end: Kinetics and MSVD
_MAY_NAME_A_SOURCE = re.compile(r"_(?:c\d|np\d|\d+_\d)|-[A-Z]-\d")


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
        files = []
        for entry in entries:
            if (name := entry.name)[0] == "." or name.lower() in _JUNK:
                continue
            if _is_folder(entry):
                pending.append((f"{prefix}{name}/", above | {real}))
            else:
                files.append(prefix + name)
        yield from files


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


def is_youtube_id(name: str) -> bool:
    """Eleven characters that look drawn at random, unlike `20240517_08` or `Stand_10_10`."""
    well_formed = re.fullmatch(r"[\w-]{10}[AEIMQUYcgkosw048]", name, re.ASCII) and re.search(
        r"[a-z\d_-][A-Z]|[A-Z]{2}[a-z]", name
    )
    wordlike = re.fullmatch(r"([A-Z]?[a-z]{2,}|[A-Z]{2,}|\d+|[-_]){1,4}", name) or re.search(r"\d{4}", name)
    return bool(well_formed and not wordlike)


def source_of(path: str) -> str:
    """The longer recording that a file's name says it was cut from, if it does."""
    if not _MAY_NAME_A_SOURCE.search(path, path.rfind("/") + 1):  # which is all that most names cost
        return ""
    name = stem(path)
    if (clip := _YOUTUBE.fullmatch(name)) and not is_still(path) and 0 < int(clip[3]) - int(clip[2]) <= 120:
        is_kinetics = len(clip[2]) == 6 and int(clip[3]) - int(clip[2]) == 10 and not re.search(r"\d{6}", clip[1])
        if is_kinetics or is_youtube_id(clip[1]):
            return clip[1]
    match = _SOURCE.fullmatch(name)
    return match[match.lastindex] if match and match.lastindex else ""


def _shared_depth(paths: list[list[str]]) -> int:
    levels = zip(*filter(None, paths), strict=False)
    return len(list(itertools.takewhile(lambda names: len(set(map(fold, names))) == 1, levels)))


def from_folders(root: Path, paths: Sequence[str]) -> Catalog:
    """A file's class is the first folder on its path that is neither a split nor shared by all files."""
    folder_of = Column.of([path.rpartition("/")[0] for path in paths])
    folders = folder_of.distinct()
    named = split_folders(folders)
    roles = {folder: role_in(folder, named) for folder in folders}
    plain = {folder: [part for part in folder.split("/") if part] for folder in folders}
    # "train" can be a class too: beside others where nothing is held out, or inside a split's folder.
    for parts in plain.values() if set(roles.values()) != {TRAIN} else ():
        if places := [place for place in range(len(parts)) if "/".join(parts[: place + 1]) in named]:
            del parts[places[0]]
    depths = {role: _shared_depth([plain[f] for f in folders if roles[f] == role]) for role in set(roles.values())}
    overall = _shared_depth(list(plain.values()))
    spellings: dict[str, str] = {}
    labels = {}
    for folder in sorted(folders):
        # A split that holds only one class shares its whole path, and so goes by all the splits together.
        shared = depth if (depth := depths[roles[folder]]) < len(plain[folder]) else overall
        labels[folder] = tuple(spellings.setdefault(fold(name), name) for name in plain[folder][shared : shared + 1])
    columns = {
        "path": Column.each(paths),
        "labels": folder_of.map(labels.get),
        "roles": folder_of.map(lambda folder: (roles[folder],)),
        "group": Column.of(list(map(source_of, paths))),
    }
    return Catalog(root, Items(columns))
