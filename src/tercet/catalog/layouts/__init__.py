"""Public datasets, recognised from their own files. A reader gives None for a tree that is not its dataset."""

from tercet.catalog.items import Catalog
from tercet.catalog.layouts import actions, imagenet, sounds, transfer, youtube
from tercet.catalog.tree import Tree

_READERS = (
    actions.ucf101,
    actions.hmdb51,
    actions.something_something,
    actions.moments,
    actions.yup,
    youtube.kinetics,
    youtube.audioset,
    youtube.sports1m,
    sounds.esc50,
    sounds.dcase2013,
    imagenet.video,
    imagenet.pictures,
    transfer.through_torchvision,
)


def recognise(tree: Tree) -> Catalog | None:
    return next(filter(None, (read(tree) for read in _READERS)), None)
