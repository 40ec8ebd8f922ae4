"""Which folders are for training, and which are held out, from their names and their neighbours."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from tercet.catalog.items import TEST, TRAIN, VAL

ROLE_NAMES = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validate", "validation", "eval", "evaluation"), VAL),
    **dict.fromkeys(("test", "testing"), TEST),
}
# These name a split only beside one for training. Elsewhere they may be a class, or the training part itself.
BESIDE_TRAIN = {
    **ROLE_NAMES,
    **dict.fromkeys(("dev", "devel", "development", "tune", "tuning", "holdout", "heldout", "holdback"), VAL),
    **dict.fromkeys(("unseen", "pred", "predict", "prediction", "tests"), TEST),
}
_ENDINGS = re.compile(r"[-_ ]?((19|20)\d\d|set|data|split|files|videos|clips|images|audio)$")
_MOST_SPLITS = 6  # more folders side by side are classes, among which there may be a train and a test tube


def _plain_role(name: str) -> str | None:
    return ROLE_NAMES.get(_ENDINGS.sub("", name.strip().lower()))  # as in val2017 and test_set


def _role_and_rest(name: str) -> tuple[str | None, set[str]]:
    """`seg_test` is for testing, and its other word is "seg"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    words = re.findall(r"[^\W\d_]+", re.sub(r"(hold|held)[-_ ]*(out|back)", r"\1\2", spaced))
    words = [_ENDINGS.sub("", word) or word for word in words]
    roles = {BESIDE_TRAIN[word] for word in words if word in BESIDE_TRAIN}
    return next((role for role in (TRAIN, TEST, VAL) if role in roles), None), set(words) - set(BESIDE_TRAIN)


def _among_siblings(inside: Mapping[str, set[str]]) -> dict[str, str]:
    """From the names of folders that lie side by side, and of those inside each."""
    roles = {name: role for name in inside if (role := _plain_role(name))}
    worded = {name: _role_and_rest(name) for name in inside}
    trains = [name for name, (role, _) in worded.items() if role == TRAIN]
    unworded = sum(role is None for role, _ in worded.values())

    def belongs_with(name: str, train: str) -> bool:
        if inside[name] & inside[train]:  # they have classes in common
            return True
        rest = worded[name][1]
        return len(inside) <= _MOST_SPLITS and (not rest or rest == worded[train][1] or unworded < 2)

    for name, (role, _) in worded.items():
        if role in (VAL, TEST) and any(belongs_with(name, train) for train in trains):
            roles |= {name: role} | dict.fromkeys(trains, TRAIN)
    if len(inside) > _MOST_SPLITS:
        return roles
    # One folder of another name with the very classes of train/ is its counterpart, whatever the language.
    others = [name for name in inside if name not in roles and name not in trains]
    classes = {inner for train in trains if _plain_role(train) for inner in inside[train]}
    if len(others) == 1 and len(inside[others[0]]) > 1 and inside[others[0]] <= classes:
        roles[others[0]] = TRAIN if set(roles.values()) - {TRAIN} else VAL
    return roles


def split_folders(folders: Iterable[str]) -> dict[str, str]:
    """Among these folders and those above them, the ones that are a split's, with their roles."""
    children = defaultdict[str, set[str]](set)
    for folder in filter(None, folders):
        while folder:
            folder, _, name = folder.rpartition("/")
            children[folder].add(name)
    named: dict[str, str] = {}
    for parent, names in children.items():
        prefix = f"{parent}/" if parent else ""
        roles = _among_siblings({name: children.get(prefix + name, set()) for name in names})
        named |= {prefix + name: role for name, role in roles.items()}
    return named


def role_in(folder: str, named: Mapping[str, str]) -> str:
    parts = folder.split("/")
    roles = {named.get("/".join(parts[:count])) for count in range(1, len(parts) + 1)}
    return TEST if TEST in roles else VAL if VAL in roles else TRAIN


def roles_by_folder(paths: Iterable[str]) -> dict[str, str]:
    """Of files, by their paths."""
    folder_of = {path: path.rpartition("/")[0] for path in paths}
    named = split_folders(folders := set(folder_of.values()))
    roles = {folder: role_in(folder, named) for folder in folders}
    return {path: roles[folder] for path, folder in folder_of.items()}
